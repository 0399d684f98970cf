"""Classifies every image of a folder with Ray Data, with one Session per GPU.

Needs the `ray` extra. RAY_ADDRESS names a cluster; without it, the example starts one that
contacts nothing beyond this machine.

    python examples/ray_batch.py resnet18.onnx photos/ classes/
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gpurt

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE = (224, 224)
RUN_IMAGES, BATCH_IMAGES = 32, 256


class Classifier:
    """Ray makes one in each worker, and lets each worker see only its own GPU."""

    def __init__(self, model: bytes, backends: list[str] | None) -> None:
        self.session = gpurt.Session(model, backends)
        (self.input,), self.output = self.session.inputs, self.session.outputs[0]
        # A model that was exported for a fixed batch takes the images so many at a time.
        self.is_fixed = isinstance(self.input.shape[0], int)
        self.count = self.input.shape[0] if self.is_fixed else RUN_IMAGES
        self.pinned = self.session.empty((self.count, 3, *SIZE), self.input.dtype)
        self.pinned[:] = 0

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The device classifies one part of the batch while the host prepares the next."""
        images, futures = batch["image"], []
        for first in range(0, len(images), self.count):
            part = images[first : first + self.count]
            self.pinned[: len(part)] = ((part / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
            x = self.pinned if self.is_fixed else self.pinned[: len(part)]
            futures.append(self.session.run_async({self.input.name: x}))
        scores = np.concatenate([future.result()[self.output.name] for future in futures])
        return {"path": batch["path"], "class": scores[: len(images)].argmax(1).reshape(-1)}


def keep_ray_on_this_machine(home: Path) -> None:
    """Call it before anything imports Ray, which reads its settings then."""
    # Without this file in its home, Ray asks the clouds' metadata services where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # The workers still need the packages and the compiled kernels in the real home.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ["HOME"] = os.environ["USERPROFILE"] = str(home)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # means loopback, on Linux too


@contextlib.contextmanager
def cluster() -> Iterator[None]:
    address = os.environ.get("RAY_ADDRESS") or "local"
    with tempfile.TemporaryDirectory() as home:
        options = {}
        if address == "local":
            keep_ray_on_this_machine(Path(home))
            # Ray would ask Google's metadata service about any TPU that it found.
            options = {"include_dashboard": False, "resources": {"TPU": 0}}
        import ray

        with ray.init(address, **options):
            yield


def classify(
    model: Path, folder: Path, results: Path, workers: int, backends: list[str] | None
) -> None:
    """With 0 `workers`, there is one for each GPU of the cluster."""
    import ray

    gpus = int(ray.cluster_resources().get("GPU", 0))
    images = ray.data.read_images(str(folder.absolute()), size=SIZE, mode="RGB", include_paths=True)
    classes = images.map_batches(
        Classifier,
        fn_constructor_args=(
            model.read_bytes(),
            backends,
        ),  # the workers need no shared disk for it
        compute=ray.data.ActorPoolStrategy(size=workers or gpus or 1),
        num_gpus=1 if gpus else 0,
        batch_size=BATCH_IMAGES,
    )
    classes.write_csv(str(results.absolute()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="takes Nx3x224x224 images")
    parser.add_argument("folder", type=Path, help="of images")
    parser.add_argument("results", type=Path, help="a folder for CSV files of path and class")
    parser.add_argument("--workers", type=int, default=0, help="by default, one for each GPU")
    parser.add_argument("--backend", action="append")
    options = parser.parse_args()
    with cluster():
        classify(options.model, options.folder, options.results, options.workers, options.backend)


if __name__ == "__main__":
    main()
