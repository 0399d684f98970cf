import numpy as np
import pytest

from gpurt import ModelError
from gpurt.ir.types import FLOAT32
from gpurt.tensor.descriptor import Layout
from gpurt.tensor.tensor import RootTensor, SubTensor


def root(*shape, layout=None):
    return RootTensor("cpu", FLOAT32, shape, layout)


def test_strides_follow_the_order_and_the_padding():
    tensor = root(2, 3, 4, layout=Layout((0, 2, 1), ((0, 0), (1, 4), (0, 1))))
    assert tensor.strides == (40, 1, 8)
    assert (tensor.descriptor.offset, tensor.nbytes) == (1, 320)
    assert tensor.with_padding().shape == (2, 8, 5)
    assert (tensor.descriptor.order, tensor.descriptor.inner_axis) == ((0, 2, 1), 1)
    assert not tensor.descriptor.is_dense


def test_unit_axes_never_vanish():
    descriptor = root(5, 1, 1).descriptor
    assert (descriptor.rank, descriptor.shape[0], descriptor.is_dense) == (3, 5, True)


def test_vectors_need_aligned_lines():
    whole = root(3, 16)
    assert SubTensor(whole, (0, 4), (3, 8)).descriptor.holds_vectors(4)
    assert not SubTensor(whole, (0, 2), (3, 8)).descriptor.holds_vectors(4)
    assert not SubTensor(whole, (0, 0), (3, 6)).descriptor.holds_vectors(4)


def test_nested_sub_tensors_add_their_origins():
    whole = root(6, 8, layout=Layout((1, 0), ((1, 1), (2, 0))))
    inner = SubTensor(SubTensor(whole, (1, 2), (4, 5)), (2, 1), (2, 3))
    memory = np.arange(whole.nbytes // 4, dtype=FLOAT32).view(np.uint8)
    expected = whole.descriptor.array_in(memory)[3:5, 3:6]
    np.testing.assert_array_equal(inner.descriptor.array_in(memory), expected)
    assert inner.root is whole
    assert inner.aliases(SubTensor(whole, (3, 3), (2, 3)))
    assert not inner.aliases(SubTensor(whole, (3, 2), (2, 3)))


def test_extend_parent_grows_every_ancestor_and_restrides_the_siblings():
    whole = root(2, 2)
    sibling, middle = SubTensor(whole, (1, 0), (1, 2)), SubTensor(whole, (0, 1), (2, 1))
    SubTensor(middle, (0, 2), (3, 2), extend_parent=True)
    assert (middle.shape, whole.shape) == ((3, 4), (3, 5))
    assert (sibling.strides, sibling.descriptor.offset) == ((5, 1), 5)


@pytest.mark.parametrize(("origin", "shape"), [((1, 0), (2, 2)), ((-1, 0), (1, 1)), ((0,), (1,))])
def test_a_sub_tensor_stays_inside_its_parent(origin, shape):
    with pytest.raises(ModelError, match="2x2"):
        SubTensor(root(2, 2), origin, shape)


@pytest.mark.parametrize(
    "freeze", [lambda t: setattr(t, "buffer", object()), lambda t: t.transposed((1, 0))]
)
def test_a_parent_cannot_grow_once_its_strides_are_relied_on(freeze):
    whole = root(2, 2)
    freeze(whole)
    with pytest.raises(ModelError, match="cannot grow"):
        SubTensor(whole, (0, 2), (2, 1), extend_parent=True)
