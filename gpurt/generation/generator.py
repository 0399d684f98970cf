"""`gpurt.Generator`."""

import functools
import logging
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from gpurt.errors import InputError
from gpurt.generation.decoder import recognise
from gpurt.generation.engine import Engine, Request
from gpurt.generation.files import Files
from gpurt.generation.requests import arranged, prompts_the_encoder, token_array
from gpurt.generation.sampling import Sampling, check_count
from gpurt.generation.text import Messages, Tokenizer, until

log = logging.getLogger("gpurt")


class Generator:
    """Generates tokens or text with a decoder that Optimum or onnxruntime-genai exported.

    It is safe to share among threads, which then take turns with its one cache.

    Args:
        source: A folder, the decoder's ONNX file, or hf://owner/repo with or without either.
        session_options: As for `Session`.
    """

    def __init__(self, source: str | os.PathLike[str], **session_options: Any) -> None:
        self._files, self._options = Files(source), session_options
        self._decoder = recognise(self._files)
        self._engine = Engine(self._decoder, session_options)

    def tokens(
        self,
        ids: Iterable[int],
        max_new_tokens: int = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop: Iterable[int] = (),
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `ids`, as they come, up to an end token, which is left out.

        A prompt that continues the last one reuses its cache.

        Args:
            ids: The prompt. An encoder of text takes it, unless `inputs` has its `input_ids`.
            temperature: 0 takes the likeliest token. Above it, tokens are drawn from `seed`.
            top_k: Draw from only so many of the likeliest.
            top_p: Then draw from only the fewest whose probabilities add up to this.
            stop: End tokens, beside those of the model's config.
            inputs: The encoder's, as {"input_features": mel}.
        """
        sampling, ends = Sampling(temperature, top_k, top_p, seed), self._ends(stop)
        check_count("max_new_tokens", max_new_tokens, 0)
        ((_, request),) = arranged(self._decoder, [ids], inputs, sampling, max_new_tokens)
        return (token for _, token in self._generated(request, max_new_tokens, ends))

    def batch(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop: Iterable[int] = (),
        inputs: Mapping[str, Any] | None = None,
    ) -> list[list[int]]:
        """As `tokens`, for prompts of any lengths at once. `inputs` have a row for each."""
        sampling, ends = Sampling(temperature, top_k, top_p, seed), self._ends(stop)
        check_count("max_new_tokens", max_new_tokens, 0)
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise InputError("a batch is a list of prompts, and each is a list of token ids")
        if not (prompts := list(prompts)):
            return []
        results: list[list[int]] = [[] for _ in prompts]
        for items, request in arranged(self._decoder, prompts, inputs, sampling, max_new_tokens):
            for row, token in self._generated(request, max_new_tokens, ends):
                results[items[row]].append(token)
        return results

    def text(self, prompt: str | Messages, chat: bool = True, **options: Any) -> Iterator[str]:
        """The text that follows, in pieces as they come. It takes the options of `tokens`.

        Args:
            prompt: Text, or a chat's messages, as [{"role": "user", "content": "Hello"}].
            chat: Put the prompt in the model's chat template, if it has one.
            options: Here `stop` may hold strings too.
        """
        return self._text(prompt, chat, options, self.tokens)

    def _text(
        self,
        prompt: str | Messages,
        chat: bool,
        options: dict[str, Any],
        generate: Callable[..., Iterator[int]],
    ) -> Iterator[str]:
        tokenizer, stop = self._tokenizer, _listed(options.get("stop"))
        strings, tokens = ([x for x in stop if isinstance(x, str) == is_text] for is_text in (1, 0))
        if "" in strings:
            raise InputError("an empty string in `stop` would end the text before it begins")
        is_chat = chat and tokenizer.has_template
        is_answer = is_chat or prompts_the_encoder(self._decoder, options.get("inputs"))
        if not isinstance(prompt, str) and not (is_chat and _are_messages(prompt)):
            raise InputError(
                "a prompt is a string or, with chat=True and a model that has a chat template, "
                'a list of messages such as {"role": "user", "content": "Hello"}'
            )
        if is_chat:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            ids = tokenizer.encode(tokenizer.chat(messages), special_tokens=False)
        else:
            follows_encoder = self._decoder.encoder is not None and not is_answer
            ids = tokenizer.encode(str(prompt), special_tokens=not follows_encoder)
            start = self._decoder.config.start_token
            if (follows_encoder or not ids) and start is not None and start not in ids:
                ids.insert(0, start)
        generated = generate(ids, **options | {"stop": tokens})
        return until(tokenizer.pieces(generated, () if is_answer else ids), strings)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._files)

    def _ends(self, stop: Iterable[int]) -> frozenset[int]:
        added = token_array(_listed(stop), self._decoder.vocabulary, "`stop`")
        return self._decoder.config.end_tokens.union(added.tolist())

    def _generated(
        self, request: Request, count: int, ends: frozenset[int]
    ) -> Iterator[tuple[int, int]]:
        """Each token, after its item's row."""
        context, (batch, length) = self._decoder.config.context, request.prompts.shape
        fitting = min(count, context - length + 1) if context else count
        going = dict.fromkeys(range(batch))
        for tokens in self._engine.steps(request, fitting):
            for row in list(going):
                if tokens[row] in ends:
                    del going[row]
                else:
                    yield row, tokens[row]
            if not going:
                return
        if fitting < count:
            log.warning("Stopped after %d new tokens, at the context's end of %d", fitting, context)

    def reset(self) -> None:
        """Forget the cache, so that the next prompt is run from its start."""
        self._engine.forget()

    def close(self) -> None:
        """Free the device's memory now."""
        self._engine.close()

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return functools.partial(type(self), self._files.source, **self._options), ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _listed(stop: Any) -> list[Any]:
    is_one = isinstance(stop, str | numbers.Number) or not isinstance(stop, Iterable)
    return [] if stop is None else [stop] if is_one else list(stop)


def _are_messages(prompt: Any) -> bool:
    return isinstance(prompt, Sequence) and all(
        isinstance(x, Mapping) and "role" in x for x in prompt or [None]
    )
