import itertools
import math

import pytest

from gpurt import ModelError
from gpurt.ops.window import Window


def test_same_padding_keeps_one_output_per_stride():
    for length, size, stride, dilation in itertools.product(range(1, 9), *[(1, 2, 3)] * 3):
        window = Window.over((length,), [size], [stride], [dilation], "same")
        assert window.output_extent((length,)) == (math.ceil(length / stride),)


def test_the_odd_pad_goes_last_unless_same_lower():
    assert Window.over((6,), [3], [2], padding="same").pads == ((0, 1),)
    assert Window.over((6,), [3], [2], padding="same_lower").pads == ((1, 0),)


def test_ceil_mode_keeps_its_overhang_apart_from_the_pads():
    window = Window.over((6,), [3], [2], padding=[(1, 1)], ceil_mode=True)
    assert (window.pads, window.overhang, window.output_extent((6,))) == (((1, 1),), (1,), (4,))


def test_ceil_mode_drops_a_window_that_would_hold_only_padding():
    window = Window.over((5,), [2], [2], padding=[(1, 1)], ceil_mode=True)
    assert window.output_extent((5,)) == (3,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": [3]}, "window must be 2 positive"),
        ({"size": [3, 3], "strides": [0, 1]}, "strides must be"),
        ({"size": [3, 3], "padding": [(-1, 0), (0, 0)]}, "none negative"),
        ({"size": [3, 3], "padding": "full"}, "unknown padding"),
        ({"size": [3, 3], "dilations": [2, 2]}, "5x5 does not fit in 4x4"),
    ],
)
def test_a_bad_window_is_refused(arguments, message):
    with pytest.raises(ModelError, match=message):
        Window.over((4, 4), **arguments).output_extent((4, 4))
