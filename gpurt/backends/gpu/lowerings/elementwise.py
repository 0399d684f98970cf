"""Elementwise expressions, and plain copies."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, merge_axes, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ops.elementwise import Elementwise, Expression
from gpurt.tensor.tensor import Tensor


def map_launch(y: Tensor, expression: Expression | None, *inputs: Tensor) -> Launch:
    """Fills `y` with the expression of `inputs`, or with a copy of the only input."""
    y, *sides = merge_axes([y, *(x.broadcast(y.shape) for x in inputs)])
    vector = widest_vector(y)
    vectors = y.size // vector
    return Launch(
        "portable/elementwise.c",
        workgroups_for(vectors),
        WORKGROUP_SIZE,
        {
            "y": Result(y, expression, tuple(sides), accumulated=False),
            "vectors": vectors,
            "vectors_per_row": y.shape[-1] // vector,
        },
        {"ONE_ROW": y.rank == 1},
        vector,
    )


@lowering(Elementwise)
def elementwise(op: Elementwise, context: LoweringContext) -> Iterator[Variant]:
    yield Variant("elementwise", map_launch(context.outputs[0], op.expression, *context.inputs))
