import numpy as np
import pytest

import gpurt
from tests.support import (
    assert_close,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
    random_feeds,
)


def checked_steps(model, backend="cpu", **options):
    """The heads of the plan's steps, once its outputs have matched onnxruntime's."""
    session = gpurt.Session(model, [backend], **options)
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds, rewrites=False))
    assert gpurt.validate(model, feeds, backends=[backend], **options).ok
    (plan,) = plans_of(session, feeds)
    return [step for step in plan.steps if step.op in ("conv", "pool")]


def block(shortcut="", inputs="x, v, c", result="Relu (sum)", extent="9, 8", width=24, **weights):
    return onnx_model(
        f"""(float[2, 5, 5, 4] h, float[2, 7, {extent}] x) => (float[?, ?, ?, ?] y) {{
            main = Conv (h, w, b)
            shortcut = Conv {shortcut} ({inputs})
            sum = Add (main, shortcut)
            y = {result}
        }}""",
        **{"w": (width, 5, 1, 1), "b": (width,), "v": (width, 7, 1, 1), "c": (width,)} | weights,
    )


STRIDED = "<strides = [2, 2]>"


def test_a_strided_projection_joins_the_convolution_that_it_is_added_to(backend):
    assert len(checked_steps(block(STRIDED), backend)) == 1


@pytest.mark.parametrize(
    ("model", "convs"),
    [
        (block(extent="5, 4"), 1),
        (block(STRIDED, inputs="x, v"), 1),
        (block("<strides = [1, 3]>", extent="5, 11"), 1),
        (block(STRIDED, result="Mul (sum, shortcut)"), 2),
        (block(STRIDED, width=8), 2),
        (block("<pads = [1, 1, 1, 1]>", extent="3, 2"), 2),
        (block(extent="6, 5", v=(24, 7, 2, 2)), 2),
        (block(extent="1, 1"), 2),
    ],
    ids=["plain", "no bias", "uneven", "used again", "narrow", "padded", "window", "broadcast"],
)
def test_only_sums_of_wide_pointwise_convolutions_are_joined(model, convs):
    assert len(checked_steps(model)) == convs


def pooled(pool, depth=3, conv=""):
    return onnx_model(
        f"""(float[2, 8, 6, 7] x) => (float[?, ?, ?, ?] y) {{
            pooled = {pool} (x)
            y = Conv {conv} (pooled, w, b)
        }}""",
        w=normal(depth, 8, 1, 1),
        b=np.full(depth, 5, np.float32),
    )


SAME = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"


@pytest.mark.parametrize("counted", [0, 1])
def test_an_average_moves_after_the_convolution_and_the_bias_stays_last(backend, counted):
    steps = checked_steps(pooled(f"AveragePool <{SAME}, count_include_pad = {counted}>"), backend)
    assert [step.op for step in steps] == ["conv", "pool"]


@pytest.mark.parametrize(
    "model",
    [
        pooled(f"MaxPool <{SAME}>"),
        pooled(f"AveragePool <{SAME}>", depth=9),
        pooled(f"AveragePool <{SAME}>", conv=STRIDED),
        pooled("AveragePool <kernel_shape = [2, 2], strides = [2, 2]>"),
    ],
    ids=["maximum", "widening", "strided", "shrinking"],
)
def test_other_pools_stay_first(model):
    assert [step.op for step in checked_steps(model)] == ["pool", "conv"]
