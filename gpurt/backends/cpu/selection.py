"""Non-maximum suppression."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.selection import Suppress


@reference(Suppress)
def suppress(
    op: Suppress, boxes: np.ndarray, scores: np.ndarray, overlap: np.ndarray
) -> np.ndarray:
    chosen = np.full((*scores.shape[:2], op.limit), -1)
    for image, label in np.ndindex(*scores.shape[:2]):
        lows, highs, own = boxes[image, :, :2], boxes[image, :, 2:], scores[image, label]
        areas = (highs - lows).prod(1)
        left = np.argsort(-own, kind="stable")[: np.count_nonzero(own > -np.inf)]
        for place in range(op.limit):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen[image, label, place] = best
            sides = np.minimum(highs[left], highs[best]) - np.maximum(lows[left], lows[best])
            shared = sides.clip(0).prod(1)
            left = left[~(shared / (areas[left] + areas[best] - shared) > overlap)]
    return chosen
