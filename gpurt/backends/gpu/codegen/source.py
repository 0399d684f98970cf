"""Makes a launch's source: the prelude, accessors for its tensors, and the kernel file.

docs/reference/kernels.md lists the accessors. Only those that the file mentions are made, so a
kernel does not depend on sizes that it never reads.
"""

import numbers

import numpy as np

from gpurt.backends.gpu.codegen import expression
from gpurt.backends.gpu.codegen.accesses import accesses
from gpurt.backends.gpu.codegen.dialect import BufferParameter, Dialect, ScalarParameter, Source
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.quantizers import quantizer_at, without_round_trips
from gpurt.backends.gpu.codegen.scalars import compute_type, limits, literal
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Result, TensorMap
from gpurt.errors import DeviceError
from gpurt.ir.dims import Dim
from gpurt.ir.types import BFLOAT16, INT32, INT64, UINT32, UINT64, DType, is_8_bit
from gpurt.ops.views import coalesce
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor

_INTEGER_TYPES = {"int": INT32, "uint": UINT32, "int64": INT64, "uint64": UINT64}
_TENSOR_KINDS = ("INPUT", "OUTPUT", "OPTIONAL", "OPTIONAL_OUTPUT", "TENSOR_MAP")
# Stands for the part of a recording's parameter buffer that a launch reads. It never starts it.
_SIZES = BufferParameter("sizes_", SubTensor(RootTensor("", INT32, (2,)), (1,), (1,)), False)
_EACH_LANE = "UNROLL for (int lane_ = 0; lane_ < VEC; ++lane_)"


def make_source(launch: Launch, files: KernelFiles, dialect: Dialect, bake_sizes: bool) -> Source:
    """Dims are read from a buffer. With `bake_sizes`, all other numbers are compiled in."""
    return _Writer(launch, files, dialect, bake_sizes).source()


class _Writer:
    def __init__(self, launch: Launch, files: KernelFiles, dialect: Dialect, bake: bool) -> None:
        self.launch, self.files, self.dialect, self.bake = launch, files, dialect, bake
        self.kernel = files.kernel(launch.file)
        self.mentioned = set(self.kernel.identifiers)
        self.macros: list[str] = []
        self.buffers: list[BufferParameter] = []
        self.scalars: dict[str, ScalarParameter] = {}
        self.baked: dict[str, ScalarParameter] = {}
        self.dtypes: set[DType] = set()
        self.headers: set[str] = set()  # that its accessors need
        self.sizes: dict[str, Dim] = {}
        self.shifted: list[str] = []  # the buffers whose tensors start at a Dim

    def source(self) -> Source:
        launch, kernel = self.launch, self.kernel
        for kind, name in self.files.lost_options(launch.file):
            if launch.arguments.get(name) is not None:
                path = self.files.path(launch.file)
                raise DeviceError(f"{path} does not declare `{kind} {name}`, which this op needs")
        for kind, name in kernel.parameters:
            self.parameter(kind, name, launch.arguments.get(name))
        scalars, (sizes, prologue) = list(self.scalars.values()), self.prologue()
        defines = {"WG": launch.workgroup_size, "VEC": launch.vector, **launch.defines}
        text = "".join(
            [
                *(f"#define {name} {_define_text(value)}\n" for name, value in defines.items()),
                self.files.text(self.dialect.prelude),
                self.files.text("prelude/common.h"),
                *self.function_headers(),
                '#line 1 "accessors"\n',
                *self.macros,
                kernel.before,
                self.dialect.signature(kernel.entry, self.buffers, scalars, kernel.body),
                *(
                    f" const {s.type} {s.name} = {literal(s.value, s.type)};"
                    for s in self.baked.values()
                ),
                prologue,
                self.dialect.before_body(kernel.body),
                kernel.body,
            ]
        )
        return Source(kernel.entry, self.dialect.finished(text), self.buffers, scalars, sizes)

    def prologue(self) -> tuple[list[Dim], str]:
        """The distinct Dims, and the code that loads them and dismisses spare workgroups."""
        if isinstance(grid := self.launch.workgroups, Dim):
            self.sizes["workgroups_"] = grid
        slots = {dim: slot for slot, dim in enumerate(dict.fromkeys(self.sizes.values()))}
        self.buffers += [_SIZES] if slots else []
        code = [
            f" const int {name} = LOAD(int, int, sizes_, {slots[dim]});"
            for name, dim in self.sizes.items()
        ]
        code += [" if (GROUP_ID >= workgroups_) LEAVE();"] * isinstance(grid, Dim)
        return list(slots), "".join([*code, *(f" SHIFT({name});" for name in self.shifted)])

    def function_headers(self) -> list[str]:
        headers = [self.files.text(x) for x in ("portable/float_functions.h", *self.headers)]
        if BFLOAT16 in self.dtypes or "BFLOAT_FACTORS" in self.launch.defines:
            headers.append(self.files.text("prelude/bfloat16.h"))
        for name, dtype in _INTEGER_TYPES.items():
            if name in map(compute_type, self.dtypes):
                headers += [
                    f"#define INTEGER {name}\n#define NAMED(function) {name}_##function\n"
                    f"#define to_integer to_{name}\n#define INTEGER_BITS {8 * dtype.itemsize}\n"
                    f"#define INTEGER_IS_SIGNED {int(dtype.kind == 'i')}\n",
                    self.files.text("portable/integer_functions.h"),
                ]
        return headers

    def parameter(self, kind: str, name: str, argument: Argument) -> None:
        if kind.startswith("OPTIONAL"):
            self.define(f"{name}_present", int(argument is not None))
            if argument is None:
                return
        if kind in _TENSOR_KINDS and isinstance(argument, Tensor):
            self.tensor(name, argument, writable=kind.endswith("OUTPUT"))
        elif kind == "RESULT" and isinstance(argument, Result):
            self.result(name, argument)
        elif kind == "MAP" and isinstance(argument, IndexMap):
            self.index_map(name, argument)
        elif kind == "int" and isinstance(argument, Dim):
            self.scalar(name, argument)
        elif kind in ("int", "float") and isinstance(argument, numbers.Real | Dim):
            self.scalar(name, float(argument) if kind == "float" else int(argument))
        else:
            given = "nothing" if argument is None else f"a {type(argument).__name__}"
            raise DeviceError(
                f"{self.files.path(self.launch.file)} declares `{kind} {name}`, but is given "
                f"{given}; its launch has {', '.join(self.launch.arguments)}"
            )

    def define(self, macro: str, text: str | int) -> None:
        self.macros.append(f"#define {macro} {text}\n")

    def scalar(self, name: str, value: int | float, always_baked: bool = False) -> str:
        if isinstance(value, Dim):
            self.sizes[name] = value
            return name
        table = self.baked if self.bake or always_baked else self.scalars
        table[name] = ScalarParameter(name, value)
        return name

    def stride(self, name: str, value: int) -> str:
        # 0 and 1 come from the layout and not from the sizes, and they simplify the most.
        return self.scalar(name, value, always_baked=not isinstance(value, Dim) and value in (0, 1))

    def index_map(self, name: str, index_map: IndexMap) -> None:
        runs = [] if 0 in index_map.shape else coalesce(*index_map)
        terms, count = [], "(count_)"
        for level, (size, stride) in reversed(list(enumerate(runs))):
            position = count
            if level > 0:
                size_name = self.scalar(f"{name}_size{level}", size)
                position, count = f"MODULO({count}, {size_name})", f"DIVIDE({count}, {size_name})"
            terms.append(f"{position} * {self.stride(f'{name}_stride{level}', stride)}")
        self.define(f"{name}(count_)", f"({' + '.join(terms) or 0})")

    def tensor(self, name: str, tensor: Tensor, writable: bool) -> None:
        self.buffers.append(BufferParameter(name, tensor, writable))
        self.geometry(name, tensor)
        if isinstance(tensor, TensorMap):
            self.macros += ["#define HAS_RUN_MAPS\n"] * tensor.varies
        elif isinstance(offset := tensor.descriptor.offset, Dim):
            self.scalar(f"{name}_shift", offset)
            self.shifted.append(name)
        type_name, storage = compute_type(tensor.dtype), self.dialect.type_names[tensor.dtype]
        self.dtypes.add(tensor.dtype)
        self.define(f"{name}_type", type_name)
        self.define(f"{name}_storage", storage)
        self.define(f"{name}_convert", f"to_{type_name}")
        if f"{name}_centered" in self.mentioned:
            less_zero = f" - {name}_zero" if is_8_bit(tensor.dtype) else ""
            self.define(f"{name}_centered(value_)", f"((value_){less_zero})")
        self.define(f"{name}_function(function)", f"{type_name}_##function")
        if not self.mentioned.isdisjoint((f"{name}_lowest", f"{name}_highest")):
            for macro, text in zip(("lowest", "highest"), limits(tensor.dtype), strict=True):
                self.define(f"{name}_{macro}", text)
        width = self.launch.vector
        access = accesses(name, tensor.dtype, width, self.dialect)
        self.define(f"{name}_load(at_)", access.load)
        if writable:
            self.define(f"{name}_store(at_, value_)", access.store)
        if f"{name}_read4" in self.mentioned:
            self.read_four(name, tensor)
        if self.mentioned.isdisjoint((f"{name}_read", f"{name}_write")):
            return
        if self.is_wide(tensor):
            read, write = access.load_vector, access.store_vector
        else:
            step = self.stride(f"{name}_step", tensor.strides[-1]) if width > 1 else 0
            at = f"(at_) + lane_ * {step}"
            read = f"{_EACH_LANE} (values_)[lane_] = {name}_load({at})"
            write = f"{_EACH_LANE} {name}_store({at}, (values_)[lane_])"
        self.define(f"{name}_read(values_, at_)", f"{{ {read}; }}")
        if writable:
            self.define(f"{name}_write(at_, values_)", f"{{ {write}; }}")

    def read_four(self, name: str, tensor: Tensor) -> None:
        read = f"{accesses(name, tensor.dtype, 4, self.dialect).load_vector};"
        if not tensor.descriptor.holds_vectors(4):
            step = self.stride(f"{name}_step", tensor.strides[-1])
            read = " ".join(
                f"(values_)[{i}] = {name}_load((at_) + {i} * {step});" for i in range(4)
            )
        self.define(f"{name}_read4(values_, at_)", f"{{ {read} }}")

    def is_wide(self, tensor: Tensor) -> bool:
        return self.launch.vector > 1 and tensor.descriptor.holds_vectors(self.launch.vector)

    def geometry(self, name: str, tensor: Tensor) -> None:
        shape, strides, mentioned = tensor.shape, tensor.strides, self.mentioned
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
            if f"{name}_size{axis}" in mentioned:
                self.scalar(f"{name}_size{axis}", size)
            if f"{name}_stride{axis}" in mentioned or f"{name}_at" in mentioned:
                self.stride(f"{name}_stride{axis}", stride)
        if f"{name}_at" in mentioned:
            indices = [f"index{axis}_" for axis in range(tensor.rank)]
            terms = [f"({index}) * {name}_stride{axis}" for axis, index in enumerate(indices)]
            self.define(f"{name}_at({', '.join(indices)})", f"({' + '.join(terms) or 0})")
        if f"{name}_step" in mentioned:
            self.stride(f"{name}_step", strides[-1] if strides else 0)
        if f"{name}_row" in mentioned:
            self.index_map(f"{name}_row", IndexMap(shape[:-1], strides[:-1]))
        if f"{name}_flat" in mentioned:
            self.index_map(f"{name}_flat", IndexMap(shape, strides))

    def result(self, name: str, result: Result) -> None:
        sides = result.named_sides(name)
        self.mentioned.update(
            f"{x}_{use}" for x in (name, *sides) for use in ("row", "step", "read")
        )
        self.tensor(name, result.tensor, writable=True)
        declare, fetch = "", ""
        inputs = ["(values_)[lane_]"] * result.accumulated
        for side, tensor in sides.items():
            self.tensor(side, tensor, writable=False)
            held, at = f"{side}_values[slot_]", f"{side}_row(row_) + (col_) * {side}_step"
            if self.dialect.holds_packed_vectors and self.is_wide(tensor):
                declare += f"Vector<{side}_storage, VEC> {side}_values[slots_]; "
                fetch += f"{held}.load({side} + ({at})); "
                inputs.append(f"{held}.lane[lane_]")
            else:
                declare += f"{side}_type {side}_values[slots_][VEC]; "
                fetch += f"{side}_read({held}, {at}) "
                inputs.append(f"{held}[lane_]")
        code, value = "", inputs[0]
        if result.epilogue is not None:
            self.dtypes.update(term.dtype for term in result.epilogue)
            code, value = expression.statements(
                without_round_trips(result.epilogue),
                inputs,
                lambda what, number: self.scalar(f"{name}_{what}", number),
                result.tensor.dtype,
            )
        self.define(f"{name}_declare(slots_)", declare)
        self.define(f"{name}_fetch(slot_, row_, col_)", f"{{ {fetch}}}")
        self.define(
            f"{name}_evaluate(results_, values_, slot_)",
            f"{{ {_EACH_LANE} {{ {code} (results_)[lane_] = {value}; }} }}",
        )
        at = f"{name}_row(row_) + (col_) * {name}_step"
        emit = self.quantizing_store(name, result, code, at) or (
            f"{name}_type final_[VEC]; {name}_evaluate(final_, values_, slot_) "
            f"{name}_write({at}, final_)"
        )
        self.define(f"{name}_emit(values_, slot_, row_, col_)", f"{{ {emit} }}")
        self.define(
            f"{name}_finish(values_, row_, col_)",
            f"{{ {name}_declare(1) {name}_fetch(0, row_, col_) "
            f"{name}_emit(values_, 0, row_, col_) }}",
        )

    def quantizing_store(self, name: str, result: Result, code: str, at: str) -> str | None:
        """Leaves the quantiser that ends an epilogue to the store, if the dialect has one."""
        y, epilogue = result.tensor, result.epilogue
        in_words = self.is_wide(y) and self.launch.vector % 4 == 0
        quantizer = quantizer_at(epilogue, len(epilogue) - 1) if epilogue else None
        if not (self.dialect.quantizing_store and in_words and quantizer and quantizer.saturates):
            return None
        self.headers.add(self.dialect.quantizing_store)
        offset = quantizer.zero_point - int(np.iinfo(y.dtype).min)
        return (
            f"float steps_[VEC]; {_EACH_LANE} {{ {code} steps_[lane_] = term{quantizer.steps}; }} "
            f"store_quantized<VEC, {int(offset != 0)}>"
            f"({name} + ({at}), steps_, {self.scalar(f'{name}_offset_', offset)});"
        )


def _define_text(value: int | str) -> str:
    return value if isinstance(value, str) else str(int(value))
