"""One subgraph of an Interpreter: LiteRT's numbered, lasting tensors round a stateless Session."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import evaluate
from gpurt.compiler.bind import bind
from gpurt.errors import InputError
from gpurt.frontends.tflite.importer import import_subgraph, info_of
from gpurt.frontends.tflite.model import ModelFile, Tensor
from gpurt.frontends.tflite.operator import dtype_of
from gpurt.ir.dims import current
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import FLOAT32, INT32, Quantization, Shape, format_shape
from gpurt.ops.builder import Constants
from gpurt.ops.program import Program
from gpurt.runtime.session import Session

# The variables that have left their first values. Subgraphs share resource variables, by name.
Variables = dict[Tensor | str, np.ndarray]


class LoadedSubgraph:
    def __init__(
        self,
        model: ModelFile,
        index: int,
        variables: Variables,
        keep_all: bool,
        session_options: dict[str, Any],
        compresses_zero_points: bool,
    ) -> None:
        self._compresses_zero_points = compresses_zero_points
        self.graph, self.is_allocated = model.subgraphs[index], False
        self._imported = import_subgraph(model, index)
        self._variables, self._options = variables, session_options
        self._shapes = {tensor: tensor.shape for tensor in self.graph.tensors}
        self._values: dict[Tensor, np.ndarray] = {}
        self._sessions: dict[tuple[ValueInfo, ...], Session] = {}  # by the inputs' declared shapes
        made = {name for node in self._imported.program.statements for name in node.outputs}
        inner = [x for x in self.graph.tensors if keep_all and x.name in made]
        self._results = [*self.graph.outputs, *inner]

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.graph.tensors):
            raise InputError(f"there is no tensor {index}; there are {len(self.graph.tensors)}")
        return self.graph.tensors[index]

    def details(self, tensor: Tensor) -> dict[str, Any]:
        quantization = tensor.quantization or Quantization((), ())
        scales, zero_points = quantization.scales, quantization.zero_points
        if self._compresses_zero_points and len(set(zero_points)) == 1:
            zero_points = zero_points[:1]
        signature = tensor.shape_signature if -1 in tensor.shape_signature else self._shapes[tensor]
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(self._shapes[tensor], INT32),
            "shape_signature": np.array(signature, INT32),
            "dtype": np.object_ if tensor.dtype is None else tensor.dtype.type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, FLOAT32),
                "zero_points": np.array(zero_points).astype(INT32),
                "quantized_dimension": quantization.axis or 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, tensor: Tensor, sizes: Sequence[int], strict: bool) -> None:
        shape, signature = tuple(map(int, sizes)), tensor.shape_signature
        if tensor not in self.graph.inputs or min(shape, default=0) < 0:
            raise InputError(
                f"cannot resize {tensor.name!r} to {shape}: only inputs can be resized"
            )
        fixed = zip(signature, shape, strict=False)
        if strict and (len(shape) != len(signature) or any(a not in (-1, b) for a, b in fixed)):
            raise InputError(f"{tensor.name!r} has the signature {signature}, and {shape} does not")
        if shape != self._shapes[tensor]:
            self._shapes[tensor], self.is_allocated = shape, False

    def allocate(self) -> None:
        if self.is_allocated:
            return
        self.reset_variable_tensors()
        self._shapes |= self._result_shapes()
        for x in (*self.graph.inputs, *self.graph.outputs):
            if x not in self._values or self._values[x].shape != self._shapes[x]:
                self._values[x] = np.zeros(self._shapes[x], dtype_of(x))
        self.is_allocated = True

    def reset_variable_tensors(self) -> None:
        """Resource variables keep their values."""
        for tensor in self.graph.tensors:
            self._variables.pop(tensor, None)

    def set(self, tensor: Tensor, value: np.ndarray) -> None:
        if tensor not in self.graph.inputs and not tensor.is_variable:
            raise InputError(f"{tensor.name!r} is neither an input nor a variable")
        if (value.dtype, value.shape) != (tensor.dtype, self._shapes[tensor]):
            raise InputError(
                f"{tensor.name!r} must be {tensor.dtype} of {format_shape(self._shapes[tensor])}, "
                f"got {value.dtype} of {format_shape(value.shape)}; "
                "convert it, or call resize_tensor_input()"
            )
        if tensor.is_variable:
            self._variables[tensor] = value.copy()
        else:
            self.get(tensor)[...] = value

    def get(self, tensor: Tensor) -> np.ndarray:
        if tensor in self._imported.variables:
            return self._variable(tensor)
        if tensor not in self.graph.inputs and (value := tensor.value) is not None:
            return value
        if not self.is_allocated:
            raise InputError("call allocate_tensors() first, and after every resize")
        if tensor not in self._values:
            raise InputError(
                f"{tensor.name!r} is an intermediate tensor: make the Interpreter with "
                "experimental_preserve_all_tensors=True, and call invoke()"
            )
        return self._values[tensor]

    def invoke(self) -> None:
        variables = self._imported.variables
        feeds = {x.name: self._values[x] for x in self.graph.inputs}
        feeds |= {x.name: self._variable(x) for x in variables}
        results = self._session({name: x.shape for name, x in feeds.items()}).run(feeds)
        for y in self._results:
            self._values[y] = results[variables.get(y, y.name)]
            self._shapes[y] = self._values[y].shape
        self._variables.update({_key(x): results[last] for x, last in variables.items()})

    def _variable(self, tensor: Tensor) -> np.ndarray:
        first = self._imported.program.constants[tensor.name].value
        assert first is not None
        return self._variables.get(_key(tensor), first)

    def _session(self, shapes: Mapping[str, Shape]) -> Session:
        """Sizes are compiled in until an input is resized. From there, a plan serves a class."""
        fed = (*self.graph.inputs, *self._imported.variables)
        if all(shapes[x.name] == x.shape for x in fed) and "max_shapes" not in self._options:
            inputs = tuple(replace(info_of(x), shape=x.shape) for x in fed)
        else:
            inputs = tuple(_opened(info_of(x), shapes[x.name]) for x in fed)
        if inputs not in self._sessions:
            self._sessions[inputs] = Session(self._program(inputs), **self._options)
        return self._sessions[inputs]

    def _program(self, inputs: Sequence[ValueInfo]) -> Program:
        """The variables go in and out."""
        program, variables = self._imported.program, self._imported.variables
        state = {x.name for x in variables}
        results = dict.fromkeys([*self._results, *variables])
        return replace(
            program,
            inputs=list(inputs),
            outputs=[replace(info_of(y), name=variables.get(y, y.name)) for y in results],
            constants={name: x for name, x in program.constants.items() if name not in state},
        )

    def _result_shapes(self) -> dict[Tensor, Shape]:
        """Compiles, and gives those that are known without running anything."""
        shapes = {x.name: self._shapes[x] for x in self.graph.inputs}
        shapes |= {x.name: self._variable(x).shape for x in self._imported.variables}
        session = self._session(shapes)
        segment = session._open_runner().first_segment(session._program, shapes)
        known = segment.binding.graph.outputs
        if segment.plan is None:  # it has only the part that the host works out
            types = {x.name: (dtype_of(x), self._shapes[x]) for x in self.graph.inputs}
            known = bind(self._imported.program, Constants(evaluate), types).graph.outputs
        return {y: current(known[y.name].shape) for y in self.graph.outputs if y.name in known}


def _opened(info: ValueInfo, shape: Shape) -> ValueInfo:
    """LiteRT lets an input leave its signature. The last size, most often a depth, may remain."""
    if info.shape is None or len(shape) != len(info.shape):
        return replace(info, shape=None)
    if all(declared in (None, size) for declared, size in zip(info.shape, shape, strict=True)):
        return info
    depth = shape[-1] if info.shape[-1] == shape[-1] else None
    return replace(info, shape=(*(None for _ in shape[1:]), depth))


def _key(variable: Tensor) -> Tensor | str:
    return variable.name if variable.index < 0 else variable
