"""Classifies a photo with a pretrained ResNet-18. Needs the `examples` extra.

The default photo, cat.jpg, is "Chelsea" by Stefan van der Walt (CC0), from scikit-image's data.
"""

import argparse
import statistics
import timeit
from pathlib import Path

import numpy as np
import resnet18
from PIL import Image, ImageOps

import gpurt

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def preprocess(photo: Path) -> np.ndarray:
    """The central square, as a normalised 1x3x224x224 array."""
    with Image.open(photo) as file:
        image = ImageOps.fit(ImageOps.exif_transpose(file).convert("RGB"), (224, 224))
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype("f4", "C")


def classify(photo: Path, folder: Path, precision: str | None) -> None:
    feeds = {"image": preprocess(photo)}
    model, labels = resnet18.fetch(folder)
    device = gpurt.devices()[0]
    with gpurt.Session(model, backends=[device.backend], precision=precision) as session:
        (logits,) = session.run(feeds)["logits"]
        seconds = timeit.repeat(lambda: session.run(feeds), number=1, repeat=5)

    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    names = labels.read_text("utf-8").splitlines()
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {names[index]}")
    hint = "" if device.is_gpu else "; `gpurt devices` says why no GPU was found"
    print(f"device: {device.backend} ({device.name}){hint}")
    print(f"latency: {1e3 * statistics.median(seconds):.2f} ms, numpy to numpy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=Path(__file__).with_name("cat.jpg"))
    parser.add_argument("--folder", type=Path, default=Path(), help="where the model is kept")
    parser.add_argument("--precision", choices=["tf32", "fp16"])
    try:
        classify(**vars(parser.parse_args()))
    except (gpurt.Error, OSError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
