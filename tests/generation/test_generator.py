"""Ends, the cache between prompts, and every refusal."""

import logging

import numpy as np
import onnx
import pytest

from gpurt import DeviceError, Generator, InputError, ModelError, UnsupportedError
from gpurt.generation import engine
from tests.generation.exports import CONTEXT, LAYOUTS, VOCABULARY, save, write_json
from tests.small_models import network

PROMPT = [5, 17, 80, 33, 9, 62, 41]


@pytest.fixture
def plain(opened):
    return opened("plain")


@pytest.fixture
def expected(plain):
    tokens = list(plain.tokens(PROMPT, 12))
    plain.reset()
    return tokens


def test_end_tokens_are_the_configs_and_the_callers(copied, expected):
    write_json(folder := copied("plain"), "generation_config", eos_token_id=[0, expected[5]])
    generator = Generator(folder, backends=["cpu"])
    assert list(generator.tokens(PROMPT)) == expected[: expected.index(expected[5])]
    assert list(generator.tokens(PROMPT, stop=[expected[1]])) == expected[:1]
    assert list(generator.tokens(PROMPT, 0)) == []


def test_generation_ends_with_the_context(plain, caplog):
    with caplog.at_level(logging.WARNING, "gpurt"):
        assert len(list(plain.tokens([7] * (CONTEXT - 2), 10))) == 3
    assert f"at the context's end of {CONTEXT}" in caplog.text


@pytest.mark.parametrize("ahead", [0, 2])
def test_a_prompt_runs_only_from_where_it_differs(plain, expected, monkeypatch, ahead):
    monkeypatch.setattr(plain._engine, "ahead", ahead)
    assert list(plain.tokens(PROMPT, 12, stop=[expected[4]])) == expected[:4]
    lengths, run = [], plain._engine.session.run
    monkeypatch.setattr(
        plain._engine.session, "run", lambda x: lengths.append(x["input_ids"].size) or run(x)
    )
    longer = [*PROMPT, *expected[:3], 20, 21]
    tokens = list(plain.tokens(longer, 5))
    assert lengths[0] == 2
    plain.reset()
    assert list(plain.tokens(longer, 5)) == tokens
    assert len(longer) in lengths


def test_a_long_prompt_runs_in_chunks(plain, expected, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", 3)
    assert list(plain.tokens(PROMPT, 12)) == expected


def test_iterators_that_take_turns_keep_their_own_tokens(plain, expected):
    pairs = zip(plain.tokens(PROMPT, 4), plain.tokens([*PROMPT, *expected[:6]], 4), strict=True)
    assert list(pairs) == list(zip(expected[:4], expected[6:10], strict=True))


def test_lack_of_memory_as_the_cache_grows_leaves_it_usable(exported, monkeypatch):
    monkeypatch.setattr(engine, "_ROOM", 1)
    generator, prompt = Generator(exported("plain") / "model.onnx", backends=["cpu"]), [3] * 40
    monkeypatch.setattr(engine, "round_up", lambda length, _: length + 2)
    stream = generator.tokens(prompt, 8)
    first = [next(stream), next(stream)]

    def refuse(nbytes):
        raise DeviceError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(generator._engine._backend, "allocate", refuse)
        with pytest.raises(DeviceError, match="out of memory"):
            list(stream)
    grown = list(generator.tokens(prompt, 8))
    assert grown[:2] == first
    generator.reset()
    assert list(generator.tokens(prompt, 8)) == grown  # now with room from the start


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([1] * (CONTEXT + 1), {}, f"has {CONTEXT + 1} tokens, and the model's context holds only"),
        ([1, VOCABULARY], {}, f"token {VOCABULARY} is outside the model's vocabulary"),
        ([-1], {}, "token -1 is outside"),
        ([], {}, "the prompt is empty"),
        ([1.5], {}, "a list of token ids, got float64"),
        ("Hello", {}, "Generator.text takes text"),
        ([1], {"stop": [VOCABULARY]}, "outside the model's vocabulary"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens must be a whole number"),
        ([1], {"temperature": float("nan")}, "temperature must be 0 or more"),
        ([1], {"top_k": 0}, "top_k must be a whole number of 1"),
        ([1], {"top_p": 1.5}, "top_p must be above 0"),
        ([1], {"inputs": {"input_features": np.zeros(1)}}, "this model has none"),
    ],
)
def test_a_bad_request_is_refused_at_the_call(plain, ids, options, message):
    with pytest.raises(InputError, match=message):
        plain.tokens(ids, **options)


def test_an_encoder_needs_its_inputs(opened):
    with pytest.raises(InputError, match=r"must feed the model's encoder.*'input_features'"):
        opened("whisper").tokens([1])


def test_what_is_no_decoder_is_named(tmp_path, copied):
    with pytest.raises(ModelError, match="there is no file or folder"):
        Generator(tmp_path / "absent")
    with pytest.raises(ModelError, match=r"has no model\.onnx or"):
        Generator(tmp_path)
    onnx.save(network(), tmp_path / "model.onnx")
    with pytest.raises(ModelError, match="is no decoder: it takes no input_ids"):
        Generator(tmp_path)
    write_json(folder := copied("no cache"), "config", architectures=["BertForMaskedLM"])
    with pytest.raises(ModelError, match="is no decoder: its config calls it a BertForMaskedLM"):
        Generator(folder)
    ((folder := copied("t5")) / "encoder_model.onnx").unlink()
    with pytest.raises(ModelError, match=r"there is no encoder_model\.onnx beside it"):
        Generator(folder)


def test_a_cache_of_a_fixed_length_is_refused(tmp_path):
    inputs, outputs, nodes = LAYOUTS["plain"]["model"]
    save(tmp_path / "model.onnx", [x.replace(",past,", ",16,") for x in inputs], outputs, nodes)
    with pytest.raises(UnsupportedError, match="must be open in its length"):
        Generator(tmp_path)


def test_logits_that_are_nan_are_an_error(tmp_path):
    inputs, outputs, nodes = LAYOUTS["plain"]["model"]
    save(tmp_path / "model.onnx", inputs, outputs, nodes.replace("Sin(steep)", "Sqrt(steep)"))
    with pytest.raises(ModelError, match="logits of new token 1 are NaN or infinite"):
        list(Generator(tmp_path, backends=["cpu"]).tokens(PROMPT))


def test_a_closed_generator_says_so(exported):
    with Generator(exported("plain"), backends=["cpu"]) as generator:
        pass
    with pytest.raises(InputError, match="closed"):
        list(generator.tokens(PROMPT))
