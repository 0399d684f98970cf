"""Writes TFLite models, and runs them on LiteRT's reference kernels. Importing it needs LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pytest

import gpurt
from tests.support import assert_close

litert = pytest.importorskip("ai_edge_litert.interpreter")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(eq=False)
class Tensor:
    shape: tuple = ()
    dtype: object = np.float32
    scale: object = None  # a number, or one for each index of `axis`
    zero_point: object = 0  # likewise
    axis: int = 0
    data: np.ndarray | None = None
    values: tuple | None = None  # the range of a fed input's values
    fields: dict = field(default_factory=dict)  # of the schema's Tensor, set as they are


@dataclass(eq=False)
class Op:
    type: str
    inputs: list
    outputs: list
    options: object = None  # one of the schema's tables, or a custom operator's bytes
    intermediates: list = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    inputs: list
    ops: list
    outputs: list


def options(table, **fields):
    made = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


def constant(data, dtype=None, **quantization):
    data = np.asarray(data, dtype)
    return Tensor(data.shape, data.dtype, data=data, **quantization)


def ints(*values):
    return constant(values, np.int32)


def variable(*shape):
    return Tensor(shape, fields={"isVariable": True})


def drawn(tensor, random):
    dtype = np.dtype(tensor.dtype)
    if dtype.kind == "f":
        return np.asarray(random.uniform(*tensor.values or (-2, 2), tensor.shape), dtype)
    whole = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = random.integers(*tensor.values or whole, tensor.shape, endpoint=True)
    return np.asarray(values).astype(dtype)


def weights(shape, dtype=np.float32, seed=0, values=None, **quantization):
    random = np.random.default_rng([seed, *shape])
    return constant(drawn(Tensor(shape, dtype, values=values), random), **quantization)


def one_op(op_type, inputs, outputs=None, op_options=None):
    """By default, the output has the first input's type and quantisation."""
    if outputs is None:
        outputs = Tensor((), inputs[0].dtype, inputs[0].scale, inputs[0].zero_point)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    fed = [x for x in inputs if x is not None and x.data is None and "isVariable" not in x.fields]
    return Graph(fed, [Op(op_type, inputs, outputs, op_options)], outputs)


def model_of(*graphs):
    """In the schema's object form, which tests may alter before they call `packed`."""
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    model.subgraphs = [_subgraph(model, graph) for graph in graphs]
    return model


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def tflite_file(*graphs):
    return packed(model_of(*graphs))


def _subgraph(model, graph):
    used = [*graph.inputs, *(x for op in graph.ops for x in (*op.inputs, *op.outputs))]
    used += [x for op in graph.ops for x in op.intermediates]
    index = {x: i for i, x in enumerate(dict.fromkeys(filter(None, used + graph.outputs)))}
    made = schema.SubGraphT()
    made.tensors = [_tensor(model, x, f"t{i}") for x, i in index.items()]
    made.inputs, made.outputs = ([index[x] for x in xs] for xs in (graph.inputs, graph.outputs))
    made.operators = [_operator(model, op, index) for op in graph.ops]
    return made


def _tensor(model, tensor, name):
    made = schema.TensorT()
    made.name, made.shape = name, list(tensor.shape)
    made.type = getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper())
    if tensor.data is not None:
        made.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
    if tensor.scale is not None:
        made.quantization = schema.QuantizationParametersT()
        made.quantization.scale = np.atleast_1d(tensor.scale).tolist()
        made.quantization.zeroPoint = np.resize(tensor.zero_point, np.size(tensor.scale)).tolist()
        made.quantization.quantizedDimension = tensor.axis
    for name, value in tensor.fields.items():
        setattr(made, name, value)
    return made


def _operator(model, op, index):
    code, made = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, op.type, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = 2 if op.type == "BROADCAST_TO" else 1
    if code.builtinCode == schema.BuiltinOperator.CUSTOM:
        code.customCode, made.customOptions = op.type, list(op.options or b"")
    elif op.type.startswith("STABLEHLO"):
        made.builtinOptions2Type = getattr(schema.BuiltinOptions2, type(op.options).__name__[:-1])
        made.builtinOptions2 = op.options
    elif op.options is not None:
        made.builtinOptionsType = getattr(schema.BuiltinOptions, type(op.options).__name__[:-1])
        made.builtinOptions = op.options
    made.intermediates = [index[x] for x in op.intermediates] or None
    made.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(code)
    made.inputs, made.outputs = ([index.get(x, -1) for x in xs] for xs in (op.inputs, op.outputs))
    return made


def reference_interpreter(content, resolver="BUILTIN_REF"):
    interpreter = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, feeds):
    """Works on LiteRT's interpreter and on gpurt's."""
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def feeds_of(graph, seed=0):
    random = np.random.default_rng(seed)
    return {f"t{i}": drawn(x, random) for i, x in enumerate(graph.inputs)}


def assert_matches_litert(graph, backend, *bodies, feeds=None, tolerance=1e-5, **litert_options):
    """Integers must be equal."""
    content, feeds = tflite_file(graph, *bodies), feeds or feeds_of(graph)
    expected = invoke(reference_interpreter(content, **litert_options), feeds)
    assert_close(gpurt.Session(content, [backend]).run(feeds), expected, tolerance)
