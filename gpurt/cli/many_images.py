"""`gpurt run` on a folder, or on many images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpurt.cli import image_table
from gpurt.cli.array_files import write_arrays
from gpurt.cli.image_batches import image_files
from gpurt.cli.image_runs import Arrays, ImageRuns
from gpurt.cli.input_files import holds_arrays, named
from gpurt.cli.main import REFUSED
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import non_finite, note, print_json, save, tell_of_non_finite
from gpurt.errors import InputError, printable
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import real_values
from gpurt.profiling.latency import devices_used
from gpurt.runtime.progress import show_progress
from gpurt.runtime.session import Session

_FILES = "files"  # their name among the saved arrays


class Images(NamedTuple):
    info: ValueInfo  # the input that takes them
    paths: list[Path]  # files and folders
    others: list[str]  # the --input arguments of the other inputs

    @property
    def are_many(self) -> bool:
        return len(self.paths) > 1 or self.paths[0].is_dir()


def images_among(session: Session, arguments: Sequence[str], more: Sequence[Path]) -> Images | None:
    """`more` joins the last image of --input, as a shell's `--input *.jpg` needs."""
    program = session._program
    found = {text: named(text, program, "--input") for text in arguments if not holds_arrays(text)}
    each: list[Images] = []
    for name, info in {info.name: info for info, _ in found.values()}.items():
        own = [text for text in arguments if text in found and found[text][0].name == name]
        others = [text for text in arguments if text not in own]
        each.append(Images(info, [Path(found[text][1]) for text in own], others))
    if more and not each:
        if len(session.inputs) != 1:
            raise InputError(f"say which input takes the images, as in --input NAME={more[0]}")
        each.append(Images(session.inputs[0], [], list(arguments)))
    if more:
        each[-1].paths.extend(more)
    many = [images for images in each if images.are_many]
    if len(many) > 1:
        raise InputError("only one input can take a folder or many images")
    return (many or each)[-1] if each else None


def run_on_images(
    session: Session,
    options: ModelOptions,
    images: Images,
    batch: int | None,
    labels: Sequence[str] | None,
    output: Path | None,
) -> int:
    """The exit status."""
    saves_arrays = output is not None and output.suffix.lower() == ".npz"
    if output and not output.absolute().parent.is_dir():  # before all the work
        raise InputError(f"cannot write {output}: its folder does not exist")
    if saves_arrays and any(y.name == _FILES for y in session.outputs):
        raise InputError(f"an output is named {_FILES!r}, as the files would be; write a .csv")
    skipped: dict[str, str] = {}

    def skip(path: Path, cause: object) -> None:
        skipped[str(path)] = str(cause)
        note(f"skipping {printable(f'{path}: {cause}')}")

    runs = ImageRuns(session, options, images.info, images.others, batch)
    if not (files := image_files(images.paths, skip)):
        raise InputError(f"there are no images in {printable(str(images.paths[0]))}")
    rows, kept, notes, spoilt = [], list[Arrays](), set[str](), dict[str, None]()
    for path, stored in show_progress(runs.outputs(files, skip), len(files), "Images"):
        real = {y.name: real_values(stored[y.name], y.quantization) for y in session.outputs}
        spoilt |= dict.fromkeys(non_finite(real))
        if labels:
            cells = image_table.classes(session.outputs, real, labels, notes)
        else:
            cells = image_table.summary(real)
        rows.append({"file": str(path)} | cells)
        if saves_arrays:
            _check_alike(path, stored, kept[0] if kept else stored)
            kept.append(stored)
    for text in notes:
        note(text)
    tell_of_non_finite(spoilt, options.precision)
    if output and rows:
        if saves_arrays:
            write_arrays(output, _stacked(kept) | {_FILES: np.array([x["file"] for x in rows])})
        else:
            save(output, image_table.as_csv(rows).encode())
        note(f"saved the results in {output}")
    device = devices_used(session, runs.feeds) if rows and options.json else None
    if options.json:
        print_json({"images": rows, "skipped": skipped, "device": device})
    elif not output or saves_arrays:
        print(image_table.as_csv(rows), end="")
    note(f"{len(rows)} image(s) ran" + f", and {len(skipped)} were skipped" * bool(skipped))
    return REFUSED if skipped else 0


def _check_alike(path: Path, outputs: Arrays, first: Arrays) -> None:
    for name, y in outputs.items():
        if y.shape != first[name].shape:
            raise InputError(
                f"the output {name!r} changes its shape at {printable(str(path))}, and a .npz "
                "needs one shape for all images; write a .csv, or pass --shape"
            )


def _stacked(each: Sequence[Arrays]) -> Arrays:
    """A batch axis of 1 becomes that of the images."""
    join = {
        name: np.concatenate if y.shape[:1] == (1,) else np.stack for name, y in each[0].items()
    }
    return {name: join[name]([outputs[name] for outputs in each]) for name in join}
