"""Every layout that a generator recognises gives onnxruntime's greedy tokens."""

import pickle

import numpy as np
import pytest

from benchmarks.decoder_parity import Peer
from gpurt import Generator
from tests.generation.exports import LAYOUTS, START, save
from tests.support import compiles_slowly, normal

PROMPT = [5, 17, 80, 33, 9, 62, 41]
ALL = ["genai", *LAYOUTS]


def inputs_for(layout, rows=range(1)):
    features = np.concatenate([normal(1, 5, 12, seed=row) for row in rows])
    return {"input_features": features} if layout == "whisper" else None


def assert_greedy(folder, layout, prompt, tokens, row=0):
    sources = inputs_for(layout, [row]) or {}
    if layout == "t5":
        sources = {
            "input_ids": np.array([prompt]),
            "attention_mask": np.ones((1, len(prompt)), int),
        }
        prompt = [START]
    assert max(Peer(folder).gaps(prompt, tokens, sources)) < 1e-3


@pytest.mark.parametrize("layout", ALL)
def test_tokens_are_onnxruntimes(backend, exported, opened, layout):
    if layout != "plain" and compiles_slowly(backend):
        pytest.skip("one layout is all that a software device has time for")
    folder = exported(layout)
    generator = opened(layout) if backend == "cpu" else Generator(folder, backends=[backend])
    generator._engine.ahead = 2 * bool(generator._decoder.caches)  # as on a GPU
    tokens = list(generator.tokens(PROMPT, 16, inputs=inputs_for(layout)))
    assert len(tokens) == 16
    assert len(set(tokens)) > 8  # so the model is not stuck, and a fault would show
    assert_greedy(folder, layout, PROMPT, tokens)


@pytest.mark.parametrize("layout", ALL)
def test_a_batch_of_unequal_prompts(exported, opened, layout):
    prompts = [PROMPT, PROMPT[2:5], [7]]
    lists = opened(layout).batch(prompts, 6, inputs=inputs_for(layout, range(3)))
    for row, (prompt, tokens) in enumerate(zip(prompts, lists, strict=True)):
        assert len(tokens) == 6
        assert_greedy(exported(layout), layout, prompt, tokens, row)


def test_rotary_and_both_concats_are_one_step(opened):
    generator = opened("plain")
    list(generator.tokens(PROMPT, 3))
    plan = generator._engine.session._open_runner()._repeat()._segment.plan
    (append,) = (step for step in plan.steps if step.op == "kv_append")
    assert len(append.outputs) == 3  # the rotated queries too
    assert len(plan.appended) == 3  # in place: keys, values and the chosen tokens


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("angles = Concat<axis=-1>(half, half)", "m = Neg(half) angles = Concat<axis=-1>(half, m)"),
        ("Concat<axis=-1>(rk_n, rk_a)", "Concat<axis=-1>(rk_a, rk_n)"),
        ("rq_n = Neg(rq_b)", "rq_n = Abs(rq_b)"),
    ],
)
def test_what_only_resembles_a_rotary_embedding_keeps_its_values(tmp_path, usual, other):
    inputs, outputs, nodes = LAYOUTS["plain"]["model"]
    assert usual in nodes
    save(tmp_path / "model.onnx", inputs, outputs, nodes.replace(usual, other))
    tokens = list(Generator(tmp_path, backends=["cpu"]).tokens(PROMPT, 8))
    assert_greedy(tmp_path, "plain", PROMPT, tokens)


@pytest.mark.parametrize("source", ["", "onnx", "onnx/model.onnx"])
def test_the_graphs_may_lie_beneath_the_configs(copied, opened, source):
    (folder := copied("plain")).joinpath("onnx").mkdir()
    (folder / "model.onnx").rename(folder / "onnx" / "model.onnx")
    generator = pickle.loads(pickle.dumps(Generator(folder / source, backends=["cpu"])))
    assert generator._decoder.config == opened("plain")._decoder.config


def test_a_decoder_takes_the_encoder_with_its_suffix(copied, opened):
    folder = copied("t5")
    for name in ("encoder_model", "decoder_model_merged"):
        (folder / f"{name}.onnx").rename(folder / f"{name}_q4.onnx")
    (folder / "encoder_model.onnx").write_text("not this one")
    generator = Generator(folder / "decoder_model_merged_q4.onnx", backends=["cpu"])
    assert list(generator.tokens(PROMPT, 1)) == list(opened("t5").tokens(PROMPT, 1))
