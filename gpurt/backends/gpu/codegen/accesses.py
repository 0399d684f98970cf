"""Spells a tensor's loads and stores with the preludes' macros."""

from typing import NamedTuple

from gpurt.backends.gpu.codegen.dialect import Dialect
from gpurt.backends.gpu.codegen.scalars import compute_type
from gpurt.ir.types import BFLOAT16, FLOAT16, DType


class Accesses(NamedTuple):
    """Of the element `at_` or a vector that starts there, in terms of `value_` or `values_`."""

    load: str
    store: str
    load_vector: str
    store_vector: str


def accesses(name: str, dtype: DType, width: int, dialect: Dialect) -> Accesses:
    storage = dialect.type_names[dtype]
    if dtype == BFLOAT16 and not dialect.has_bfloat16:
        place, bits = f"{storage}, uint, {name}, (at_)", f"uint bits_[{width}];"
        return Accesses(
            f"float_from_bfloat(LOAD({place}))",
            f"STORE({place}, bfloat_from_float(to_float(value_)))",
            f"{bits} LOAD_VECTOR({place}, {width}, bits_); FROM_BFLOATS({width}, values_, bits_)",
            f"{bits} TO_BFLOATS({width}, bits_, values_); STORE_VECTOR({place}, {width}, bits_)",
        )
    half = "_HALF" if dtype == FLOAT16 else ""
    place = f"{storage}, {compute_type(dtype)}, {name}, (at_)"
    return Accesses(
        f"LOAD{half}({place})",
        f"STORE{half}({place}, (value_))",
        f"LOAD_VECTOR{half}({place}, {width}, values_)",
        f"STORE_VECTOR{half}({place}, {width}, values_)",
    )
