"""Text in and out, from Python and the command line, and the tools on a decoder."""

import io
import json

import pytest

import gpurt
from gpurt import Generator, InputError, ModelError
from gpurt.cli.main import main
from gpurt.generation.text import until
from tests.generation.exports import CHAT, CONTEXT, ids_of, text_of, write_json


def command(name, folder, *more):
    return main([name, str(folder), *more, "--backend", "cpu"])


def test_text_is_the_tokens_text(opened):
    generator = opened("plain")
    text = text_of(generator.tokens(ids_of("Hello"), 12))
    assert "".join(generator.text("Hello", max_new_tokens=12)) == text
    assert "".join(generator.text("Hello", max_new_tokens=12, stop=text[5:7])) == text[:5]


def test_a_stop_string_may_span_pieces():
    assert list(until(["a<", "/", "b c<", "/s", ">d"], ["</s>"])) == ["a", "</b c"]


def test_the_chat_template_is_applied(copied, opened):
    folder = copied("plain")
    write_json(folder, "tokenizer_config", chat_template=CHAT, eos_token={"content": "</s>"})
    generator = Generator(folder, backends=["cpu"])
    expected = text_of(opened("plain").tokens([*ids_of("u:{{x"), 2, *ids_of("a:")], 6))
    for prompt in ("{{x", [{"role": "user", "content": "{{x"}]):
        assert "".join(generator.text(prompt, max_new_tokens=6)) == expected
    assert "".join(generator.text("{{x", chat=False, max_new_tokens=6)) != expected


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", ModelError, "chat template failed: .*unsafe"),
        ("{{ raise_exception('no system role') }}", InputError, "refuses .*: no system role"),
    ],
)
def test_the_template_runs_in_a_sandbox(copied, template, error, message):
    ((folder := copied("plain")) / "chat_template.jinja").write_text(template)
    with pytest.raises(error, match=message):
        Generator(folder, backends=["cpu"]).text("Hello")


def test_configs_may_have_a_byte_order_mark(copied, opened):
    for path in (folder := copied("plain")).glob("*.json"):
        path.write_text(path.read_text().replace(", ", ",\r\n"), "utf-8-sig")
    own, clean = Generator(folder, backends=["cpu"]), opened("plain")
    assert own._decoder.config == clean._decoder.config
    assert own._tokenizer.encode("Hi", special_tokens=True) == ids_of("Hi")


def test_the_command_streams_text_and_its_rate(exported, opened, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeffHello"))
    flags = ["--max-new-tokens", "5", "--temperature", "2", "--seed", "3"]
    assert command("generate", exported("t5"), "-", *flags) == 0
    out, err = capsys.readouterr()
    assert out == text_of(opened("t5").tokens(ids_of("Hello"), 5, temperature=2, seed=3)) + "\n"
    assert "5 tokens" in err
    assert "tokens/s" in err


def test_the_command_names_a_missing_tokenizer(exported, capsys):
    assert command("generate", exported("genai"), "Hello") == 2
    assert "has no tokenizer.json" in capsys.readouterr().err


@pytest.mark.parametrize("phase", ["prompt", "token"])
def test_the_tools_take_a_context(exported, phase):
    options = {"context": 9, "phase": phase, "backends": ["cpu"]}
    assert gpurt.validate(exported("whisper"), **options).ok
    steps = gpurt.profile(exported("plain"), **options).steps
    (attention,) = (step for step in steps if step.op == "attention")
    queries, keys = ("1x2x9x8", "1x2x9x8") if phase == "prompt" else ("1x2x1x8", "1x2x10x8")
    assert queries in attention.inputs[0]
    assert keys in attention.inputs[1]


def test_the_commands_take_a_context(exported, capsys):
    assert command("validate", exported("plain"), "--context", "5", "--json") == 0
    assert json.loads(capsys.readouterr().out)["ok"]
    assert command("profile", exported("plain"), "--context", str(CONTEXT)) == 2
    assert f"context holds {CONTEXT}" in capsys.readouterr().err
