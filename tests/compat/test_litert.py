"""The same calls on gpurt's Interpreter and on LiteRT's."""

import numpy as np
import pytest

import gpurt
from gpurt.compat.litert import Interpreter, load_delegate
from tests.support import assert_close, normal
from tests.tflite_support import (
    Graph,
    Op,
    Tensor,
    invoke,
    litert,
    model_of,
    one_op,
    options,
    packed,
    reference_interpreter,
    schema,
    weights,
)


def signature(key, subgraph, inputs, outputs):
    def entries(indices):
        made = [schema.TensorMapT() for _ in indices]
        for entry, (name, index) in zip(made, indices.items(), strict=True):
            entry.name, entry.tensorIndex = name, index
        return made

    made = schema.SignatureDefT()
    made.signatureKey, made.subgraphIndex = key, subgraph
    made.inputs, made.outputs = entries(inputs), entries(outputs)
    return made


def two_signatures():
    x = Tensor((1, 4), fields={"shapeSignature": [-1, 4]})
    q, y = Tensor((1, 4), np.int8, 0.02, 5), Tensor((1, 3), np.int8, 0.05, -9)
    w = weights((3, 4), np.int8, values=(-127, 127), scale=[0.01, 0.02, 0.005])
    ops = [Op("QUANTIZE", [x], [q]), Op("FULLY_CONNECTED", [q, w], [y], options("FullyConnected"))]
    difference = one_op("SUB", [Tensor((2,)), Tensor((2,))], Tensor((2,)), options("Sub"))
    model = model_of(Graph([x], ops, [y]), difference)
    model.signatureDefs = [
        signature("classify", 0, {"features": 0}, {"scores": 3}),
        signature("subtract", 1, {"b": 0, "a": 1}, {"difference": 2}),
    ]
    return packed(model)


CONTENT = two_signatures()


def make(**keywords):
    interpreter = Interpreter(model_content=CONTENT, **{"backends": ["cpu"], **keywords})
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize(
    "method",
    [
        "num_subgraphs",
        "get_input_details",
        "get_output_details",
        "get_tensor_details",
        "get_signature_list",
    ],
)
def test_descriptions_are_equal(method):
    np.testing.assert_equal(
        getattr(make(), method)(), getattr(reference_interpreter(CONTENT), method)()
    )


def test_resizing(backend):
    ours, theirs = make(backends=[backend]), reference_interpreter(CONTENT)
    for batch in (1, 5, 1):
        for interpreter in (ours, theirs):
            interpreter.resize_tensor_input(0, [batch, 4], strict=True)
            interpreter.allocate_tensors()
        np.testing.assert_equal(ours.get_output_details(), theirs.get_output_details())
        feeds = {"t0": normal(batch, 4)}
        assert_close(invoke(ours, feeds), invoke(theirs, feeds))


@pytest.mark.parametrize(
    ("key", "inputs"),
    [
        ("classify", {"features": normal(3, 4)}),
        ("subtract", {"a": normal(2), "b": normal(2, seed=1)}),
    ],
)
def test_signature_runner(key, inputs):
    ours, theirs = (x.get_signature_runner(key) for x in (make(), reference_interpreter(CONTENT)))
    assert_close(ours(**inputs), theirs(**inputs))
    np.testing.assert_equal(ours.get_output_details(), theirs.get_output_details())


def test_inputs_can_be_written_in_place_and_outputs_are_copies(tmp_path):
    (tmp_path / "model").write_bytes(CONTENT)
    interpreter = Interpreter(str(tmp_path / "model"), num_threads=4, backends=["cpu"])
    interpreter.allocate_tensors()
    interpreter.tensor(0)()[0] = normal(4)
    interpreter.invoke()
    interpreter.get_tensor(3)[...] = 0
    expected = invoke(reference_interpreter(CONTENT), {"t0": normal(1, 4)})
    assert_close({"t3": interpreter.get_tensor(3)}, expected)


def test_intermediates_are_kept_on_request():
    interpreter = make(experimental_preserve_all_tensors=True)
    invoke(interpreter, {"t0": np.array([[0, 0.02, -1, 9]], np.float32)})
    assert interpreter.get_tensor(1).tolist() == [[5, 6, -45, 127]]
    assert interpreter.get_tensor(2).shape == (3, 4)


def invoke_after_resizing(interpreter):
    interpreter.resize_tensor_input(0, [2, 4])
    interpreter.invoke()


@pytest.mark.parametrize(
    ("misuse", "litert_type", "message"),
    [
        (lambda x: x.set_tensor(0, np.zeros((1, 4))), ValueError, "must be float32 of 1x4"),
        (lambda x: x.set_tensor(0, normal(2, 4)), ValueError, "call resize_tensor_input"),
        (lambda x: x.get_tensor(9), ValueError, "there is no tensor 9"),
        (lambda x: x.get_tensor(1), ValueError, "experimental_preserve_all_tensors"),
        (lambda x: x.resize_tensor_input(0, [1, 5], strict=True), ValueError, "signature"),
        (lambda x: x.get_signature_runner(), ValueError, "'classify', 'subtract'"),
        (lambda x: x.get_signature_runner("subtract")(a=normal(2)), ValueError, "takes"),
        (invoke_after_resizing, RuntimeError, "call allocate_tensors"),
        (lambda _: Interpreter(), ValueError, "model_path or model_content"),
        (lambda _: Interpreter(model_content=b"text"), ValueError, "holds no TFLite"),
    ],
)
def test_errors_are_of_both_libraries_types(misuse, litert_type, message):
    with pytest.raises(litert_type, match=message) as caught:
        misuse(make())
    assert isinstance(caught.value, gpurt.Error)


def test_equal_zero_points_are_compressed_on_request():
    option = {"experimental_compress_quantization_zero_points": True}
    theirs = litert.Interpreter(model_content=CONTENT, **option).get_tensor_details()
    np.testing.assert_equal(make(**option).get_tensor_details(), theirs)
    assert repr(theirs) != repr(make().get_tensor_details())


def test_a_delegate_is_reported_and_not_loaded(caplog):
    interpreter = make(experimental_delegates=[load_delegate("libother.so", {"device": "usb"})])
    assert "libother.so is not loaded" in caplog.text
    result = interpreter.get_signature_runner("subtract")(a=np.ones(2, "f4"), b=np.ones(2, "f4"))
    assert result["difference"].tolist() == [0, 0]
