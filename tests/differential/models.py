"""The model of each seed."""

import contextlib

import onnx

from tests.differential import convolutions, quantized, transformers
from tests.differential.draft import Draft

PATTERNS = [
    *[transformers.attention] * 4,
    transformers.norm,
    transformers.group_norm,
    transformers.softmax,
    transformers.projections,
    transformers.gated_products,
    convolutions.batch_norm,
    convolutions.padding,
    convolutions.averaging,
    convolutions.summed_convs,
    convolutions.epilogue,
    convolutions.repeats,
    *[quantized.qdq_product] * 2,
    quantized.qdq_between,
    convolutions.upsampling,
]


def pattern_of(seed):
    return PATTERNS[seed % len(PATTERNS)]


def generate(seed):
    """A model and its inputs. A near miss whose shapes do not fit is drawn again."""
    for attempt in range(100):
        draft = Draft(f"{seed} {attempt}")
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            return draft.model(*pattern_of(seed)(draft)), draft.feeds
    raise AssertionError(f"the pattern of seed {seed} makes no valid model")
