"""Tiny seeded decoders, in each of Optimum's layouts, and spelled as its exports are."""

import json

import numpy as np
import onnx
import onnx.parser

from benchmarks import decoders
from tests.support import normal

VOCABULARY, CONTEXT, START = 96, 48, 1
LETTERS = [chr(code) for code in range(32, 124)]  # tokens 4 and up
CHAT = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"

_FLOAT = "float[batch,2,{},8]"
_KINDS = ("key", "value")
_INTEGERS = {"i0": 0, "i1": 1, "l0": [0], "l1": [1], "l3": [3], "l4": [4], "l8": [8], "l12": [1, 2]}
_INTEGERS |= {"split": [0, 0, 2, 8], "joined": [0, 0, 16]}


def _weights():
    shapes = {"table": (VOCABULARY, 16), "head": (16, VOCABULARY), "lift": (5, 16)}
    shapes |= dict.fromkeys(("wq", "wk", "wv", "wo", "cq", "ck", "cv", "co", "we"), (16, 16))
    values = {name: normal(*shape, seed=i) / 2 for i, (name, shape) in enumerate(shapes.items())}
    values |= {"rates": np.float32([1, 0.3, 0.1, 0.03]), "lowest": np.finfo("f4").min}
    values |= {"zero": np.float32(0), "scale": np.float32(0.125)}
    return values | {name: np.array(x, np.int64) for name, x in _INTEGERS.items()}


def _heads(y, x, weights):
    return f"""{y}_flat = MatMul({x}, {weights}) {y}_split = Reshape({y}_flat, split)
        {y} = Transpose<perm=[0,2,1,3]>({y}_split) """


def _rotated(y, x):
    return f"""{y}_a = Slice({x}, l0, l4, l3) {y}_b = Slice({x}, l4, l8, l3) {y}_n = Neg({y}_b)
        {y}_turned = Concat<axis=-1>({y}_n, {y}_a) {y}_c = Mul({x}, cos)
        {y}_s = Mul({y}_turned, sin) {y} = Add({y}_c, {y}_s) """


def _attended(y, x, q, k, v, allowed, weights):
    return f"""{y}_k = Transpose<perm=[0,1,3,2]>({k}) {y}_raw = MatMul({q}, {y}_k)
        {y}_scaled = Mul({y}_raw, scale) {y}_bias = Where({allowed}, zero, lowest)
        {y}_scores = Add({y}_scaled, {y}_bias) {y}_p = Softmax({y}_scores)
        {y}_heads = MatMul({y}_p, {v}) {y}_t = Transpose<perm=[0,2,1,3]>({y}_heads)
        {y}_flat = Reshape({y}_t, joined) {y}_out = MatMul({y}_flat, {weights})
        {y} = Add({x}, {y}_out) """


def _decoder(has_past, gives_cache=True, encoder=None):
    """Its inputs, its outputs and its nodes. `encoder` is None, "text" or "features"."""
    own = ".decoder" if encoder else ""
    past, present = (
        [f'"{prefix}.0{own}.{kind}"' for kind in _KINDS]
        for prefix in ("past_key_values", "present")
    )
    inputs, outputs = (
        ["int64[batch,tokens] input_ids"],
        [f"float[batch,tokens,{VOCABULARY}] logits"],
    )
    inputs += [f"{_FLOAT.format('past')} {name}" for name in past * has_past]
    outputs += [f"{_FLOAT.format('total')} {name}" for name in present * gives_cache]
    nodes = "x = Gather(table, input_ids) ids_shape = Shape(input_ids) n = Gather(ids_shape, i1) "
    nodes += (
        f"held = Shape<start=2,end=3>({past[0]}) first = Squeeze(held) "
        if has_past
        else "first = Identity(i0) "
    )
    nodes += """end = Add(first, n) places = Range(first, end, i1) every = Range(i0, end, i1)
        rows = Unsqueeze(places, l1) causal = LessOrEqual(every, rows) """
    if encoder:
        nodes += "numbers = Unsqueeze(places, l0) allowed = Identity(causal) "
    else:
        inputs += ["int64[batch,total] attention_mask", "int64[batch,tokens] position_ids"]
        nodes += """numbers = Identity(position_ids) flags = Cast<to=9>(attention_mask)
            spread = Unsqueeze(flags, l12) allowed = And(causal, spread) """
    nodes += """counts = Cast<to=1>(numbers) with_heads = Unsqueeze(counts, l1)
        column = Unsqueeze(with_heads, l3) half = Mul(column, rates)
        angles = Concat<axis=-1>(half, half) cos = Cos(angles) sin = Sin(angles) """
    nodes += "".join(_heads(name, "x", f"w{name}") for name in "qkv")
    nodes += _rotated("rq", "q") + _rotated("rk", "k")
    for before, new, after in zip(past, ("rk", "v"), present, strict=True):
        joined = f"Concat<axis=-2>({before}, {new})" if has_past else f"Identity({new})"
        nodes += f"{after} = {joined} "
    nodes += _attended("y", "x", "rq", *present, "allowed", "wo")
    if encoder:
        crossed = [
            f'"{"past_key_values" if has_past else "present"}.0.encoder.{x}"' for x in _KINDS
        ]
        (inputs if has_past else outputs).extend(f"{_FLOAT.format('source')} {x}" for x in crossed)
        if not has_past:
            inputs.append("float[batch,source,16] encoder_hidden_states")
            for name, weights in zip(crossed, ("ck", "cv"), strict=True):
                nodes += _heads(f"{weights}_y", "encoder_hidden_states", weights)
                nodes += f"{name} = Identity({weights}_y) "
        if encoder == "text":
            inputs.append("int64[batch,source] encoder_attention_mask")
            nodes += "known = Cast<to=9>(encoder_attention_mask) heard = Unsqueeze(known, l12) "
        else:
            nodes += "heard = Equal(i0, i0) "
        nodes += _heads("asked", "y", "cq") + _attended("z", "y", "asked", *crossed, "heard", "co")
    # A steep sine makes each token depend on all before it, so that no short cycle sets in.
    nodes += f"steep = Div({'z' if encoder else 'y'}, scale) last = Sin(steep) "
    nodes += "logits = MatMul(last, head) "
    return inputs, outputs, nodes


def _merged(encoder):
    """One If over both graphs. The later one gives placeholders for the encoder's presents."""
    (given, outputs, first), (held, _, later) = (_decoder(x, True, encoder) for x in (False, True))
    names = [y.split()[1] for y in outputs]
    later += "".join(f"{y} = Constant<value=float[0,2,1,8]{{}}>() " for y in names[3:])

    def branch(name, nodes):
        nodes = nodes.replace('"present', '"own present').replace("logits", "own_logits")
        own = (y.replace('"present', '"own present').replace("logits", "own_logits") for y in names)
        return f"{name}_branch = {name}_graph () => ({', '.join(own)}) {{ {nodes} }}"

    choice = f"If<{branch('then', later)}, {branch('else', first)}>(use_cache_branch)"
    inputs = [*dict.fromkeys((*given, *held)), "bool[1] use_cache_branch"]
    return inputs, outputs, f"{', '.join(names)} = {choice}"


def _encoder(kind):
    output = ["float[batch,source,16] last_hidden_state"]
    if kind == "text":
        inputs = [f"int64[batch,source] {name}" for name in ("input_ids", "attention_mask")]
        return inputs, output, "x = Gather(table, input_ids) last_hidden_state = MatMul(x, we)"
    nodes = "x = Transpose<perm=[0,2,1]>(input_features) last_hidden_state = MatMul(x, lift)"
    return ["float[batch,5,frames] input_features"], output, nodes


def save(path, inputs, outputs, nodes):
    header = f'<ir_version: 10, opset_import: ["": 18]> g ({", ".join(inputs)})'
    model = onnx.parser.parse_model(f"{header} => ({', '.join(outputs)}) {{ {nodes} }}")
    for name, value in _weights().items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)


def _pair(encoder=None):
    names = ("decoder_model", "decoder_with_past_model")
    return {name: _decoder(has_past, True, encoder) for has_past, name in enumerate(names)}


LAYOUTS = {
    "plain": {"model": _decoder(True)},
    "merged": {"decoder_model_merged": _merged(None)},
    "pair": _pair(),
    "no cache": {"model": _decoder(False, False)},
    "t5": {"encoder_model": _encoder("text"), "decoder_model_merged": _merged("text")},
    "whisper": {"encoder_model": _encoder("features"), **_pair("features")},
}


def write_json(folder, name, **content):
    (folder / f"{name}.json").write_text(json.dumps(content))


def export(parent, layout):
    """Its folder, with a tokenizer of single letters."""
    if layout == "genai":
        return decoders.export(parent, "tiny", 32)
    (folder := parent / layout).mkdir()
    for name, graph in LAYOUTS[layout].items():
        save(folder / f"{name}.onnx", *graph)
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
    write_json(folder, "config", **sizes, decoder_start_token_id=START)
    special = ["<unk>", "<s>", "</s>", "<pad>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    ids = {token: i for i, token in enumerate(special + LETTERS)}
    write_json(
        folder,
        "tokenizer",
        version="1.0",
        added_tokens=[{"id": ids[x], "content": x, "special": True, **flags} for x in special],
        model={"type": "BPE", "vocab": ids, "merges": [], "unk_token": "<unk>"},
        decoder={"type": "Fuse"},
    )
    return folder


def ids_of(text):
    return [4 + LETTERS.index(letter) for letter in text]


def text_of(tokens):
    return "".join(LETTERS[token - 4] for token in tokens if token >= 4)
