"""Decoders of Llama's shapes with seeded weights, laid out as onnxruntime-genai exports them.

python benchmarks/decoders.py FOLDER 1b:16 1b:4 8b:4    # shape:bits; writes FOLDER/1b-16/, ...
"""

import json
import sys
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

BLOCK = 32
MICROSOFT = "com.microsoft"


class Shape(NamedTuple):
    width: int
    layers: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int = 128_256
    context: int = 8192

    @property
    def head(self) -> int:
        return self.width // self.heads


SHAPES = {
    "tiny": Shape(128, 2, 4, 2, 256, vocabulary=1000, context=256),
    "1b": Shape(2048, 16, 32, 8, 8192),
    "8b": Shape(4096, 32, 32, 8, 14336),
}


class Writer:
    def __init__(self, data: BinaryIO, bits: int, dtype: np.dtype) -> None:
        self.data, self.bits, self.dtype = data, bits, dtype
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)
        # Weights are windows on this, since drawing billions of numbers takes minutes.
        self.noise = self.random.standard_normal(1 << 22, np.float32)

    def drawn(self, pool: np.ndarray, *shape: int) -> np.ndarray:
        return np.resize(np.roll(pool, self.random.integers(len(pool)))[:-3], shape)

    def weight(self, value: np.ndarray) -> str:
        name = f"weight{len(self.weights)}"
        if value.nbytes < 1024:
            self.weights.append(onnx.numpy_helper.from_array(value, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=value.shape, data_location="EXTERNAL")
        place = {"location": "model.onnx.data", "offset": self.data.tell(), "length": value.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        value.tofile(self.data)
        self.weights.append(tensor)
        return name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **more: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        outputs = [name if y == "*" else y for y in outputs or ["*"]]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **more))
        return outputs[0]

    def linear(self, x: str, k: int, n: int, output: str = "*") -> str:
        if self.bits >= 16:
            w = self.drawn((self.noise / k**0.5).astype(self.dtype), k, n)
            return self.node("MatMul", x, self.weight(w), outputs=[output])
        # Centred on the zero point, or every output would follow the sum of the inputs.
        half = 1 << self.bits - 1
        codes = np.clip(np.rint(self.noise * half / 3) + half, 1, 2 * half - 1).astype(np.uint8)
        pool = codes if self.bits == 8 else codes[::2] | codes[1::2] << 4
        packed = self.drawn(pool, n, k // BLOCK, BLOCK * self.bits // 8)
        scale = (1 + np.tanh(self.noise) / 4) * 3 / half / k**0.5
        scales = self.drawn(scale.astype(self.dtype), n * k // BLOCK)
        sizes = {"K": k, "N": n, "bits": self.bits, "block_size": BLOCK, "domain": MICROSOFT}
        given = map(self.weight, (packed, scales))
        return self.node("MatMulNBits", x, *given, outputs=[output], **sizes)

    def gain(self, width: int) -> str:
        return self.weight(self.drawn(1 + self.noise / 10, width).astype(self.dtype))

    def normed_sum(self, residual: str, x: str, width: int) -> tuple[str, str]:
        total = f"residual{len(self.nodes)}"
        op, outputs = "SkipSimplifiedLayerNormalization", ["*", "", "", total]
        gain = self.gain(width)
        y = self.node(op, residual, x, gain, outputs=outputs, epsilon=1e-5, domain=MICROSOFT)
        return y, total


def add_layers(w: Writer, s: Shape) -> None:
    one = w.weight(np.array([1]))
    last = w.node("Sub", w.node("ReduceSum", "attention_mask", one), one)
    total = w.node("Gather", w.node("Shape", "attention_mask"), w.weight(np.array(1)))
    lengths = [w.node("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    angles = np.arange(s.context)[:, None] * 5e5 ** -(np.arange(0, s.head, 2) / s.head)
    rotation = [w.weight(f(angles).astype(w.dtype)) for f in (np.cos, np.sin)]
    table = w.weight(w.drawn(w.noise.astype(w.dtype), s.vocabulary, s.width))
    residual = w.node("Gather", table, "input_ids")
    x = w.node("SimplifiedLayerNormalization", residual, w.gain(s.width), epsilon=1e-5)
    for layer in range(s.layers):
        qkv = w.linear(x, s.width, (s.heads + 2 * s.kv_heads) * s.head)
        past, present = (
            [f"{prefix}.{layer}.{kind}" for kind in ("key", "value")]
            for prefix in ("past_key_values", "present")
        )
        heads = {"num_heads": s.heads, "kv_num_heads": s.kv_heads, "do_rotary": 1}
        inputs, outputs = (qkv, "", "", *past, *lengths, *rotation), ["*", *present]
        x = w.node("GroupQueryAttention", *inputs, outputs=outputs, domain=MICROSOFT, **heads)
        x, residual = w.normed_sum(residual, w.linear(x, s.width, s.width), s.width)
        gate, up = (w.linear(x, s.width, s.mlp) for _ in range(2))
        x = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
        x, residual = w.normed_sum(residual, w.linear(x, s.mlp, s.width), s.width)
    w.linear(x, s.width, s.vocabulary, "logits")


def config(s: Shape) -> dict[str, Any]:
    kinds = ("key", "value")
    decoder = {
        "filename": "model.onnx",
        "head_size": s.head,
        "hidden_size": s.width,
        "num_attention_heads": s.heads,
        "num_hidden_layers": s.layers,
        "num_key_value_heads": s.kv_heads,
        "inputs": {name: name for name in ("input_ids", "attention_mask")}
        | {f"past_{kind}_names": f"past_key_values.%d.{kind}" for kind in kinds},
        "outputs": {"logits": "logits"}
        | {f"present_{kind}_names": f"present.%d.{kind}" for kind in kinds},
    }
    sizes = {"context_length": s.context, "vocab_size": s.vocabulary}
    return {"model": {"type": "llama", "eos_token_id": [], "decoder": decoder, **sizes}}


def export(folder: Path, name: str, bits: int) -> Path:
    """`bits` are the weights'. With 32, the activations are fp32 too."""
    s, folder, dtype = (
        SHAPES[name],
        folder / f"{name}-{bits}",
        np.dtype("f4" if bits == 32 else "f2"),
    )
    if (folder / "genai_config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as data:
        writer = Writer(data, bits, dtype)
        add_layers(writer, s)
    info, kind = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(dtype)

    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        names = (f"{prefix}.{i}.{part}" for i in range(s.layers) for part in ("key", "value"))
        return [info(x, kind, ["batch_size", s.kv_heads, length, s.head]) for x in names]

    inputs = [
        info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
        *caches("past_key_values", "past_sequence_length"),
    ]
    logits = info("logits", kind, ["batch_size", "sequence_length", s.vocabulary])
    outputs = [logits, *caches("present", "total_sequence_length")]
    graph = helper.make_graph(writer.nodes, name, inputs, outputs, writer.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "genai_config.json").write_text(json.dumps(config(s), indent=1))
    return folder


if __name__ == "__main__":
    for request in sys.argv[2:]:
        shape_name, _, size = request.partition(":")
        print(export(Path(sys.argv[1]), shape_name, int(size)))
