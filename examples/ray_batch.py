"""Classifies every image of a folder with Ray Data, with one Session per GPU.

Needs the `ray` extra. RAY_ADDRESS names a cluster; without it, Ray starts one on this machine.

    python examples/ray_batch.py resnet18.onnx photos/ classes/
"""

import argparse
from pathlib import Path

import numpy as np
import ray

import gpurt

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE = (224, 224)


class Classifier:
    """Ray makes one in each worker, and lets each worker see only its own GPU."""

    def __init__(self, model: bytes, backends: list[str] | None) -> None:
        self.session = gpurt.Session(model, backends)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        (info,) = self.session.inputs
        images = ((batch["image"] / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(info.dtype)
        # A model that was exported for a batch of one takes the images in turn.
        parts = images[:, None] if info.shape[0] == 1 else [images]
        scores = [self.session.run({info.name: x})[self.session.outputs[0].name] for x in parts]
        return {"path": batch["path"], "class": np.concatenate(scores).argmax(1).reshape(-1)}


def classify(
    model: Path, folder: Path, workers: int, backends: list[str] | None
) -> ray.data.Dataset:
    """With 0 `workers`, there is one for each GPU of the cluster."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    images = ray.data.read_images(str(folder.absolute()), size=SIZE, mode="RGB", include_paths=True)
    return images.map_batches(
        Classifier,
        fn_constructor_args=(
            model.read_bytes(),
            backends,
        ),  # the workers need no shared disk for it
        compute=ray.data.ActorPoolStrategy(size=workers or gpus or 1),
        num_gpus=1 if gpus else 0,
        batch_size=32,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="takes Nx3x224x224 images")
    parser.add_argument("folder", type=Path, help="of images")
    parser.add_argument("results", type=Path, help="a folder for CSV files of path and class")
    parser.add_argument("--workers", type=int, default=0, help="by default, one for each GPU")
    parser.add_argument("--backend", action="append")
    options = parser.parse_args()
    ray.init()
    classes = classify(options.model, options.folder, options.workers, options.backend)
    classes.write_csv(str(options.results.absolute()))


if __name__ == "__main__":
    main()
