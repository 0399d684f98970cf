"""gpurt run"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import note, print_json, print_table
from gpurt.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gpurt.ir.graph import ValueInfo

_SECONDS_OF_TIMING = 0.1


@command
def run(
    options: ModelOptions,
    output: Annotated[Path | None, Option(metavar="FILE.npz", help="Save the outputs.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Class names, one a line: prints the top 5.")
    ] = None,
) -> None:
    """Run a model, and show or save its outputs."""
    from gpurt.cli.label_files import read_labels
    from gpurt.cli.labels import top_classes
    from gpurt.profiling import latency

    if output and output.suffix.lower() != ".npz":
        raise InputError(f"--output writes a .npz file; name it {output.stem or 'outputs'}.npz")
    names = read_labels(labels) if labels else None
    with options.open_session() as session:
        feeds = options.feeds(session)
        outputs = session.run(feeds)
        if output:
            _save(output, outputs)
        runs = latency.runs_within(_SECONDS_OF_TIMING, session, feeds)
        result: dict[str, Any] = {
            "outputs": [_summary(y, outputs[y.name]) for y in session.outputs],
            "device": latency.devices_used(session, feeds),
            "latency_ms": latency.median_ms(latency.end_to_end_seconds, session, feeds, runs),
        }
    _tell_of_non_finite(outputs, options)
    if names:
        result["top5"] = top_classes(session.outputs, outputs, names, 5)
    if options.json:
        print_json(result)
    else:
        _show(result)


def _tell_of_non_finite(outputs: "dict[str, np.ndarray]", options: ModelOptions) -> None:
    import numpy as np

    from gpurt.ir.types import is_float

    floats = (name for name, y in outputs.items() if is_float(y.dtype))
    if names := [repr(name) for name in floats if not np.isfinite(outputs[name]).all()]:
        cure = ", and the --keep-fp32 flags that cure an overflow" * (options.precision == "fp16")
        note(
            f"there is NaN or infinity in {', '.join(names)}. "
            f"`gpurt validate`, with the same model and options, looks for the cause{cure}"
        )


def _save(path: Path, outputs: "dict[str, np.ndarray]") -> None:
    from gpurt.cli.array_files import write_arrays

    write_arrays(path, outputs)
    note(f"saved the outputs in {path}")


def _summary(info: "ValueInfo", array: "np.ndarray") -> dict[str, Any]:
    import numpy as np

    from gpurt.ir.types import real_values

    real = real_values(array, info.quantization)
    with np.errstate(all="ignore"):
        figures = (real.min(), real.mean(dtype=float), real.max()) if real.size else ()
    described = {"name": info.name, "dtype": str(array.dtype), "shape": array.shape}
    return described | dict(zip(("min", "mean", "max"), map(float, figures), strict=False))


def _show(result: dict[str, Any]) -> None:
    from gpurt.ir.types import format_shape

    if "top5" in result:
        rows = [
            (f"{c['probability']:.1%}", f"{c['score']:.4g}", c["index"], c["label"])
            for c in result["top5"]
        ]
        print_table(("probability", "score", "class", "label"), rows)
    else:
        figures = ("min", "mean", "max")
        summaries = [
            [y["name"], y["dtype"], format_shape(y["shape"])]
            + [f"{y[figure]:.6g}" for figure in figures if figure in y]
            for y in result["outputs"]
        ]
        print_table(("output", "type", "shape", *figures), summaries)
    print(f"device: {result['device']}")
    print(f"latency: {result['latency_ms']:.3f} ms, numpy to numpy")
