"""gpurt devices"""

from dataclasses import asdict

from gpurt.cli.app import command
from gpurt.cli.options import JsonOption
from gpurt.cli.output import print_json, print_table


@command
def devices(json: JsonOption = False) -> None:
    """List the devices, best first, and why any API has none."""
    from gpurt.backends import registry

    found = registry.devices()
    missing = {api: reason for api in registry.GPU_APIS if (reason := registry.absence(api))}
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
    for api, reason in missing.items():
        print(f"{api} is not available: {reason}")
