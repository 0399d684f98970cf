"""Runs a model on many images, while later ones are decoded and uploaded."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from gpurt.cli.image_batches import Batch, Skip, batches
from gpurt.cli.images import batch_axis, read_image
from gpurt.cli.input_files import read_inputs
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import note
from gpurt.errors import InputError, ModelError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import format_shape
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.runtime.session import Session

Arrays = dict[str, np.ndarray]

_USUAL_BATCH = 32


class ImageRuns:
    """`info` is the input that takes the images, and `others` are the other --input arguments."""

    def __init__(
        self,
        session: Session,
        options: ModelOptions,
        info: ValueInfo,
        others: Sequence[str],
        batch: int | None,
    ) -> None:
        self._session, self._seed, self._info = session, options.seed, info
        self._shapes, self._scaling = options.input_shapes(session), options.scaling
        self._shape = self._shapes.pop(info.name, None)
        self._given = read_inputs(session, others, self._shapes, *self._scaling, has_image=True)
        if info.name in self._given:
            raise InputError(f"the input {info.name!r} is given twice")
        self._has_axis, stated = batch_axis(info, self._shape)
        if batch and stated and batch != stated:
            raise InputError(
                f"the shape of {info.name!r} makes a batch {stated} image(s); leave out --batch"
            )
        # Other inputs and a state may be for one image only.
        is_alone = len(session.inputs) == 1 and not options.states
        self.size = stated or batch or (_USUAL_BATCH if is_alone else 1)
        self._is_padded = not self._has_axis or isinstance((info.shape or [None])[0], int)
        self._steps: list[str] = []  # what was done to each image
        self.feeds: dict[str, Any] = {}  # the latest

    def outputs(self, files: Sequence[Path], skip: Skip) -> Iterator[tuple[Path, Arrays]]:
        """Each good file with its own part of the outputs, in order."""
        running = deque[tuple[list[Path], int, Future[Arrays]]]()
        for batch in batches(files, self._read, self.size, skip):
            count = self.size if self._is_padded else len(batch.files)
            running.append((batch.files, count, self._session.run_async(self._fed(batch, count))))
            while running and running[0][-1].done():
                yield from self._split(*running.popleft(), skip)
        while running:
            yield from self._split(*running.popleft(), skip)

    def _read(self, path: Path) -> np.ndarray:
        image, steps = read_image(path, self._info, self._shape, *self._scaling, repeats=False)
        if not self.feeds:
            self._steps.append(steps)
        return image

    def _fed(self, batch: Batch, count: int) -> dict[str, Any]:
        images = batch.images + batch.images[-1:] * (count - len(batch.images))
        x = np.concatenate(images) if self._has_axis else images[0]
        name, latest = self._info.name, self.feeds
        if latest and latest[name].shape == x.shape:
            self.feeds = latest | {name: x}
            return self.feeds
        given = self._given | {name: x}
        self.feeds = generate_inputs(self._session, given, self._shapes, self._seed)
        if not latest:
            note(f"{name}, in batches of {self.size}, such as: {self._steps[0]}")
            if made := [other for other in self.feeds if other not in given]:
                note(f"generated from seed {self._seed}: {', '.join(made)}")
        return self.feeds

    def _split(
        self, files: list[Path], count: int, future: Future[Arrays], skip: Skip
    ) -> Iterator[tuple[Path, Arrays]]:
        try:
            outputs = future.result()
        except (InputError, ModelError) as error:
            sizes = (self._shape or self._info.shape or ())[self._has_axis :]
            if all(isinstance(size, int) for size in sizes):
                raise
            for path in files:  # they kept their own size, which the model cannot take
                skip(path, error)
            return
        for name, y in outputs.items():
            if self.size > 1 and y.shape[:1] != (count,):
                cure = "export it for a batch of 1" if self._is_padded else "pass --batch 1"
                raise InputError(
                    f"the output {name!r} is {format_shape(y.shape)}, and has no row for each of "
                    f"{count} images; {cure}"
                )
        for i, path in enumerate(files):
            own = {name: y[i : i + 1] for name, y in outputs.items()} if self.size > 1 else outputs
            yield path, own
