"""gpurt devices"""

from dataclasses import asdict

from gpurt.cli.app import command
from gpurt.cli.options import JsonOption
from gpurt.cli.output import print_json, print_table


@command
def devices(json: JsonOption = False) -> None:
    """List the devices, best first, and why any API or device is not available."""
    from gpurt.backends import registry

    found = registry.devices()
    missing = registry.unavailable()
    if json:
        print_json({"devices": [asdict(info) for info in found], "unavailable": missing})
        return
    rows = [
        (
            info.backend,
            info.name,
            "GPU" if info.is_gpu else "CPU",
            f"{info.memory_bytes / 2**30:.1f} GiB" if info.memory_bytes else "",
            info.driver,
        )
        for info in found
    ]
    print_table(("backend", "device", "kind", "memory", "driver"), rows)
    for name, reason in missing.items():
        print(f"{name} is not available: {reason}")
