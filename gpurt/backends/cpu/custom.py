"""Users' ops, through their own references."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.errors import ModelError
from gpurt.ir.types import TensorType, format_shape
from gpurt.ops.custom import Custom


@reference(Custom)
def custom(op: Custom, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
    # Copies, since the function may work in place.
    found = op.call("reference", op.definition.reference, *(x.copy() for x in inputs))
    results = tuple(map(np.asarray, found if isinstance(found, tuple | list) else [found]))
    shapes = [y.shape for y in op.infer(*(TensorType(x.dtype, x.shape) for x in inputs))]
    if [y.shape for y in results] != shapes:
        raise ModelError(
            f"the reference of {op.key} gives {', '.join(format_shape(y.shape) for y in results)}, "
            f"but its shape rule {', '.join(map(format_shape, shapes))}"
        )
    return results
