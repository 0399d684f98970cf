"""Networks of other kinds than the headline ones, at least two of each, for models.py."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import nn


class Kind(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one input


class Tagger(nn.Module):
    def __init__(self, cell: type[nn.RNNBase], depth: int, units: int, layers: int) -> None:
        super().__init__()
        self.cells = cell(depth, units, layers, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * units, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cells(x)[0])


def encoder(width: int, layers: int) -> nn.Module:
    options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, **options)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def video(name: str) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name)


def _activated(conv: nn.Module) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU())


def _twice(depth: int, width: int) -> nn.Module:
    return nn.Sequential(*(_activated(nn.Conv2d(x, width, 3, padding=1)) for x in (depth, width)))


class Level(nn.Module):
    """Of an encoder-decoder: its input is joined to what the lower levels make of it."""

    def __init__(self, *inner: nn.Module) -> None:
        super().__init__()
        self.inner = nn.Sequential(*inner)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, self.inner(x)], 1)


def unet(width: int = 32, levels: int = 4) -> nn.Module:
    """Pools on the way down, and 2x2 transposed convolutions on the way up."""
    lower: list[nn.Module] = []
    for own in (width << level for level in reversed(range(levels))):
        up = nn.ConvTranspose2d(2 * own, own, 2, 2)
        lower = [Level(nn.MaxPool2d(2), _twice(own, 2 * own), *lower, up), _twice(2 * own, own)]
    return nn.Sequential(_twice(3, width), *lower, nn.Conv2d(width, 2, 1))


def translator(widths: tuple[int, ...] = (64, 128, 256, 512, 512)) -> nn.Module:
    """4x4 convolutions of stride 2, both ways."""
    lower: list[nn.Module] = []
    for own, wider in zip(widths[-2::-1], widths[:0:-1], strict=True):
        up = nn.ConvTranspose2d(wider * (1 + len(lower)), own, 4, 2, 1)
        lower = [Level(_activated(nn.Conv2d(own, wider, 4, 2, 1)), *lower, _activated(up))]
    last = nn.ConvTranspose2d(2 * widths[0], 3, 4, 2, 1)
    return nn.Sequential(_activated(nn.Conv2d(3, widths[0], 4, 2, 1)), *lower, last, nn.Tanh())


KINDS = {
    "lstm_256": Kind(partial(Tagger, nn.LSTM, 128, 256, 2), (128, 128)),
    "lstm_512": Kind(partial(Tagger, nn.LSTM, 80, 512, 3), (200, 80)),
    "gru_320": Kind(partial(Tagger, nn.GRU, 80, 320, 2), (200, 80)),
    "long_encoder": Kind(partial(encoder, 512, 6), (1500, 512)),
    "wide_encoder": Kind(partial(encoder, 768, 12), (1025, 768)),
    "r3d_18": Kind(partial(video, "r3d_18"), (3, 16, 112, 112)),
    "mc3_18": Kind(partial(video, "mc3_18"), (3, 16, 112, 112)),
    "r2plus1d_18": Kind(partial(video, "r2plus1d_18"), (3, 16, 112, 112)),
    "unet": Kind(unet, (3, 256, 256)),
    "translator": Kind(translator, (3, 256, 256)),
}
