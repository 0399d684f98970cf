"""Whatever a schema of com.microsoft declares is honoured as in onnxruntime, or is refused."""

import zlib

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import gpurt
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.scope import OPERATORS
from tests.frontends.onnx.contrib_cases import BORROWED, CASES, ROTARY, WANTED, Refused
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs

SCHEMAS = {x.name: x for x in get_all_operator_schema() if x.domain == MICROSOFT}
# Here a variation of these need only change the result. Other tests have their values.
WITHOUT_CPU_KERNEL = {"BiasAdd", "BiasSplitGelu", "GroupNorm", "SkipGroupNorm", "NhwcConv"}
WITHOUT_CPU_KERNEL |= {"RelativePositionBias"}
VARIATIONS = [
    pytest.param(op, variation, id=f"{op}-{number}-{'-'.join(variation)}")
    for op, (_, *variations) in CASES.items()
    for number, variation in enumerate([{}, *variations])
]


def is_optional(parameter):
    return parameter.option.name == "Optional"


def array(name, value):
    is_shape = isinstance(value, tuple)
    return normal(*value, seed=zlib.crc32(name.encode())) if is_shape else np.asarray(value)


def node_model(op, variation):
    schema, values = SCHEMAS[op], CASES[op][0] | variation
    declared = {*schema.attributes, *(x.name for x in (*schema.inputs, *schema.outputs))}
    if values.keys() - declared:
        pytest.skip(f"this onnxruntime has no {min(values.keys() - declared)}")
    model, feeds = onnx_model("() => () {}", 21), {}
    attributes = {name: values[name] for name in schema.attributes if name in values}
    node = onnx.helper.make_node(op, [], [], domain=MICROSOFT, **attributes)
    for name, given in ((x.name, values.get(x.name)) for x in schema.inputs):
        for value in given if isinstance(given, list) else [given]:
            node.input.append("" if value is None else f"{name}_{len(node.input)}")
            if value is not None:
                feeds[node.input[-1]] = array(name, value)
    for i, y in enumerate(schema.outputs):
        node.output.append(f"y{i}" if not is_optional(y) or values.get(y.name) is WANTED else "")
    for names in (node.input, node.output):
        while not names[-1]:
            names.pop()
    model.graph.node.append(node)
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    return model, feeds


def outputs(model, feeds, backend="cpu", like=None):
    """gpurt wants the outputs' types declared."""
    for y in model.graph.output:
        dtype = like[y.name].dtype if like else np.dtype(np.float32)
        y.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return gpurt.Session(model, [backend]).run(feeds)


def oracle(op, variation):
    values = CASES[op][0] | variation
    if op.startswith("QLinear"):  # onnxruntime aborts without some optional zero points
        zeros = {x.name: np.uint8(0) for x in SCHEMAS[op].inputs if x.name.endswith("zero_point")}
        values = zeros | values
    if "q_norm_weight" in values:  # its CPU kernel has no norms
        for side, name in (("q", "query"), ("k", "key")):
            given = values.get(f"{side}_norm_epsilon", values.get("qk_norm_epsilon", 1e-6))
            gain = array(f"{side}_norm_weight", values.pop(f"{side}_norm_weight"))
            heads = array(name, values[name]).reshape(-1, gain.size)
            heads = gain * heads / np.sqrt((heads**2).mean(1, keepdims=True) + given)
            values[name] = heads.reshape(values[name])
    if op == "MatMulBnb4" and values.pop("transB", 1) == 0:  # and that one ignores transB
        weights = oracle(op, values | {"A": np.eye(values["K"], dtype=np.float32)})["y0"]
        return {"y0": array("A", values["A"]) @ weights.T}
    if op == "MatMulNBits" and not values["B"].size:  # older ones refuse it, and newer add nothing
        return {"y0": np.tile(array("bias", values["bias"]), (values["A"][0], 1))}
    if op == "GatherBlockQuantized":  # older ones refuse a row out of range, and newer give zeros
        indices, rows = values["indices"], len(values["data"])
        is_inside = (indices >= -rows) & (indices < rows)
        if not is_inside.all():
            inside = oracle(op, values | {"indices": np.asarray(indices * is_inside)})["y0"]
            return {"y0": inside * np.expand_dims(is_inside, -1)}
    if op == "QLinearReduceMean":
        steps = values["data"].astype(int) - values["data_zero_point"]
        mean = steps.mean(*values["axes"], keepdims=bool(values["keepdims"]))
        y = np.rint(mean * values["data_scale"] / values["reduced_scale"])
        return {"y0": np.clip(y + values["reduced_zero_point"], 0, 255).astype(np.uint8)}
    return onnxruntime_outputs(*node_model(op, values), rewrites=False)


def check(op, variation, backend):
    expected = oracle(op, variation)
    actual = outputs(*node_model(op, variation), backend, like=expected)
    # onnxruntime rounds that LSTM's state to 8 bits at every step.
    tolerance = 2e-2 if op == "DynamicQuantizeLSTM" else 1e-4
    assert_close(actual, expected, 1e-3 if expected["y0"].dtype == np.float16 else tolerance)


def test_every_imported_operator_has_cases():
    assert {op for domain, op in OPERATORS if domain == MICROSOFT} == set(CASES)


@pytest.mark.parametrize("op", CASES)
def test_the_cases_cover_the_schema(op):
    schema = SCHEMAS[op]
    declared = {*schema.attributes, *(x.name for x in schema.inputs)}
    declared |= {y.name for y in schema.outputs if is_optional(y)}
    assert declared - {name for case in CASES[op] for name in case} == set()


@pytest.mark.parametrize(("op", "variation"), VARIATIONS)
def test_a_variation_is_honoured_or_refused(op, variation):
    if isinstance(variation, Refused):
        with pytest.raises(gpurt.UnsupportedError):
            outputs(*node_model(op, variation))
    elif op not in WITHOUT_CPU_KERNEL:
        check(op, variation, "cpu")
    else:
        plain, varied = (outputs(*node_model(op, changes)) for changes in ({}, variation))
        same = all(np.array_equal(plain.get(name), y) for name, y in varied.items())
        assert same == (not variation)


@pytest.mark.parametrize("op", CASES)
def test_defaults_are_the_schemas(op):
    model, feeds = node_model(op, {})
    plain = outputs(model, feeds)
    for name, declared in SCHEMAS[op].attributes.items():
        default = onnx.AttributeProto.FromString(declared._default_value)
        if default.type and name not in CASES[op][0]:
            model.graph.node[0].attribute.append(default)
    assert_close(outputs(model, feeds), plain, 0)


@pytest.mark.parametrize("op", sorted(set(CASES) - {"QLinearConcat"}))
def test_what_a_later_schema_adds_is_refused(op):
    for field, message in (("input", "input"), ("output", "output"), ("attribute", "'later'")):
        model, feeds = node_model(op, {})
        (node,), most = model.graph.node, 32
        if field == "attribute":
            node.attribute.append(onnx.helper.make_attribute("later", 1))
        else:
            names = getattr(node, field)
            names.extend([""] * (most - len(names)) + [node.input[0] if field == "input" else "z"])
        with pytest.raises(gpurt.UnsupportedError, match=message):
            outputs(model, feeds)


@pytest.mark.parametrize(
    ("op", "variation"),
    [
        ("GroupQueryAttention", BORROWED | ROTARY | {"position_ids": np.int64([[4, 1, 0]] * 2)}),
        ("RotaryEmbedding", {"num_heads": 2, "rotary_embedding_dim": 4}),
        ("FusedGemm", {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 0.4}),
        ("GatherBlockQuantized", {"indices": np.int64([4, 1, -5])}),
    ],
)
def test_on_a_device(kernel_backend, op, variation):
    check(op, variation, kernel_backend)
