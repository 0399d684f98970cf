"""Strides must address the elements that numpy's own views hold."""

import itertools

import numpy as np
import pytest

from gpurt import ModelError
from gpurt.ir.codecs import NCHW, OIHW
from gpurt.ir.types import INT32, Domain, TensorType
from gpurt.ops import views
from gpurt.tensor.descriptor import Layout

SHAPE = (2, 3, 4)
TYPE = TensorType(INT32, SHAPE)
MEMORY = np.arange(1000, dtype=INT32).view(np.uint8)
DESCRIPTORS = [
    Layout(order, padding).describe(INT32, SHAPE)
    for order in itertools.permutations(range(3))
    for padding in (None, ((0, 1), (2, 0), (1, 1)))
]


@pytest.mark.parametrize(
    ("view", "in_numpy"),
    [
        (views.Transpose((2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
        (views.FeatureEncode(NCHW), lambda x: x.transpose(0, 2, 1)),
        (views.Slice((1, 2, 1), (1, 3, 2), (1, -1, 2)), lambda x: x[1:, ::-1, 1::2]),
        (views.Broadcast((5, *SHAPE)), lambda x: np.broadcast_to(x, (5, *SHAPE))),
        (views.Reshape((2, 1, 3, 2, 2)), lambda x: x.reshape(2, 1, 3, 2, 2)),
    ],
)
def test_a_view_of_any_layout(view, in_numpy):
    for descriptor in DESCRIPTORS:
        expected = in_numpy(descriptor.array_in(MEMORY))
        np.testing.assert_array_equal(descriptor.viewed(view).array_in(MEMORY), expected)
        assert view.infer(TYPE)[0].shape == expected.shape


@pytest.mark.parametrize("shape", [(24,), (6, 4), (2, 12), (4, 6), (3, 2, 4), (1, 24, 1)])
def test_a_reshape_copies_exactly_when_numpy_must(shape):
    for descriptor in DESCRIPTORS:
        expected = descriptor.array_in(MEMORY).reshape(shape)
        viewed = descriptor.viewed(views.Reshape(shape))
        assert (viewed is not None) == np.shares_memory(expected, MEMORY)
        if viewed is not None:
            np.testing.assert_array_equal(viewed.array_in(MEMORY), expected)


def test_swapping_axes_of_one_size_is_no_identity():
    square = TensorType(INT32, (3, 3))
    assert views.Transpose((0, 1)).is_identity(square)
    assert not views.Transpose((1, 0)).is_identity(square)
    assert not views.Slice((2, 0), (3, 3), (-1, 1)).is_identity(square)


def test_codecs_move_between_domains():
    (feature,) = views.FeatureEncode(NCHW).infer(TYPE)
    assert feature == TensorType(INT32, (2, 4, 3), Domain.FEATURE)
    assert views.FeatureDecode(NCHW).infer(feature) == [TYPE]
    assert views.FilterEncode(OIHW).infer(TYPE)[0].domain is Domain.FILTER


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (views.FeatureDecode(NCHW), "must be a feature"),
        (views.FeatureEncode(OIHW), "OIHW is no feature"),
        (views.Transpose((0, 0, 1)), "no permutation"),
        (views.Reshape((5, 5)), "cannot reshape 2x3x4 to 5x5"),
        (views.Slice((0, 0, 3), (1, 1, 2), (1, 1, 1)), "leaves its input"),
        (views.Broadcast((3, 4)), "cannot broadcast"),
    ],
)
def test_a_view_that_does_not_fit_is_refused(view, message):
    with pytest.raises(ModelError, match=message):
        view.infer(TYPE)
