"""Text to tokens and back: the tokenizer, the chat template, and streaming."""

import datetime
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from gpurt.errors import InputError, ModelError
from gpurt.generation.files import Files

Messages = Sequence[Mapping[str, Any]]

_INCOMPLETE = "\ufffd"  # what the first bytes of a character decode to


class Tokenizer:
    def __init__(self, files: Files) -> None:
        content = files.json("tokenizer.json")
        if not content:
            raise ModelError(
                f"{files.source} has no tokenizer.json, which text needs; copy the model's own "
                "there, or give token ids to Generator.tokens"
            )
        try:
            import jinja2  # noqa: F401 (the extra is named once, here)
            import tokenizers
        except ImportError:
            raise ModelError("to work with text, install gpurt with the `text` extra") from None
        # A file may ask for both, and a prompt must not be cut short in silence.
        content |= {"truncation": None, "padding": None}
        try:
            loaded = tokenizers.Tokenizer.from_str(json.dumps(content))
            # Version 1 compiles it first. Optimum, which is often installed too, needs version 0.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # it raises nothing more specific
            raise ModelError(f"tokenizer.json of {files.source} is damaged: {error}") from None
        self._config = files.json("tokenizer_config.json")
        template = files.text("chat_template.jinja") or self._config.get("chat_template")
        if isinstance(template, list):
            template = next((x["template"] for x in template if x["name"] == "default"), None)
        self._template = template

    @property
    def has_template(self) -> bool:
        return bool(self._template)

    def encode(self, text: str, special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise InputError(f"the prompt is not valid text: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)

    def chat(self, messages: Messages) -> str:
        """The template comes with the model, so it runs in a sandbox."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(message: str) -> NoReturn:
            raise InputError(f"the chat template refuses these messages: {message}")

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # Jinja's own escapes for HTML.
        environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": 0} | how)
        names = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._config.items()
            if key.endswith("_token") and value is not None
        }
        try:
            text: str = environment.from_string(str(self._template)).render(
                messages=messages,
                add_generation_prompt=True,
                raise_exception=refuse,
                strftime_now=datetime.datetime.now().strftime,
                **names,
            )
        except InputError:
            raise
        except Exception as error:  # a template can raise whatever Python can
            raise ModelError(f"the chat template failed: {error}; pass chat=False") from None
        return text

    def pieces(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """Whole characters, as they come. A token's text depends on the token before it."""
        window = list(before[-4:])
        known, shown = len(window), self._tokenizer.decode(window)
        for token in tokens:
            window.append(token)
            text = self._tokenizer.decode(window)
            if len(text) > len(shown) and not text.endswith(_INCOMPLETE):
                yield text[len(shown) :]
                window = window[known:]
                known, shown = len(window), self._tokenizer.decode(window)
        if rest := self._tokenizer.decode(window)[len(shown) :]:
            yield rest


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Ends before the first of `stops`, and holds back what may be the start of one."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        starts = (i for i in range(len(held)) if any(x.startswith(held[i:]) for x in stops))
        if safe := next(starts, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held
