"""gpurt run"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import non_finite, note, print_json, print_table, tell_of_non_finite
from gpurt.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gpurt.ir.graph import ValueInfo

_SECONDS_OF_TIMING = 0.1


@command
def run(
    options: ModelOptions,
    images: Annotated[
        list[Path] | None,
        Argument(metavar="[IMAGE]...", help="Images or folders: gives a CSV row for each image."),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Save the outputs as .npz, or the rows as .csv.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Class names, one a line: prints the top 5.")
    ] = None,
    batch: Annotated[
        int | None, Option(min=1, metavar="N", help="Images a run, if the model leaves it open.")
    ] = None,
) -> int:
    """Run a model, and show or save its outputs."""
    from gpurt.cli.label_files import read_labels
    from gpurt.cli.labels import top_classes
    from gpurt.cli.many_images import images_among, run_on_images
    from gpurt.profiling import latency

    suffix = output.suffix.lower() if output else ".npz"
    misnamed = InputError(
        "--output writes a .npz file, or a .csv file of images; "
        f"name it {(output and output.stem) or 'outputs'}.npz"
    )
    if suffix not in (".npz", ".csv"):
        raise misnamed
    is_a_step = options.context is not None or options.phase is not None
    if is_a_step and (images or batch):
        raise InputError("--context takes no images, and no --batch")
    names = read_labels(labels) if labels else None
    with options.open_session() as session:
        arguments = [] if is_a_step else options.input_files or []
        found = images_among(session, arguments, images or [])
        if found and (found.are_many or images or batch or suffix == ".csv"):
            return run_on_images(session, options, found, batch, names, output)
        if batch:
            raise InputError("--batch applies to images only, and no --input is an image")
        if suffix == ".csv":
            raise misnamed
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
    tell_of_non_finite(non_finite(outputs), options.precision)
    if names:
        result["top5"] = top_classes(session.outputs, outputs, names, 5)
    if options.json:
        print_json(result)
    else:
        _show(result)
    return 0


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
