"""gpurt generate"""

import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from gpurt.cli.app import command
from gpurt.cli.options import SessionOptions, load_ops, named_arrays
from gpurt.cli.output import note
from gpurt.errors import printable


@command
def generate(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder, a decoder's ONNX file, or hf://owner/repo.")
    ],
    prompt: Annotated[str, Argument(metavar="PROMPT", help="Text, or - to read it from stdin.")],
    options: SessionOptions,
    max_new_tokens: Annotated[int, Option(metavar="N", min=0)] = 256,
    temperature: Annotated[float, Option(metavar="T", help="0 takes the likeliest token.")] = 0,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Draw from the fewest that add up to P.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Of the draws.")] = 0,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End before this text; repeatable.")
    ] = None,
    chat: Annotated[bool, Option(help="Use the model's chat template, if it has one.")] = True,
    input_files: Annotated[
        list[str] | None, Option("--input", metavar="NAME=FILE", help="An encoder's input.")
    ] = None,
) -> None:
    """Stream the text that a language model continues or answers a prompt with."""
    from gpurt.generation.generator import Generator

    if prompt == "-":
        prompt = sys.stdin.read().removeprefix("\ufeff").replace("\r\n", "\n")
    load_ops(options.ops)
    settings: dict[str, Any] = {
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "seed": seed,
    }
    settings |= {"top_k": top_k, "top_p": top_p, "stop": stop, "inputs": named_arrays(input_files)}
    times = [time.perf_counter()]
    with Generator(source, **options.session_options) as generator:

        def timed(ids: list[int], **own: Any) -> Iterator[int]:
            for token in generator.tokens(ids, **own):
                times.append(time.perf_counter())
                yield token

        for piece in generator._text(prompt, chat, settings, timed):
            print(_shown(piece), end="", flush=True)
        print(flush=True)
    note(_summary(times, max_new_tokens))


def _shown(text: str) -> str:
    """A model's text must not steer a terminal. A pipe gets it as it is."""
    if not sys.stdout.isatty():
        return text
    return "".join(x if x in "\n\t" else printable(x) for x in text)


def _summary(times: list[float], most: int) -> str:
    count = len(times) - 1
    parts = [f"{count} token{'s' * (count != 1)}{', as --max-new-tokens allows' * (count == most)}"]
    if count:
        parts.append(f"the first after {times[1] - times[0]:.2f} s, with loading")
    if count > 1:
        parts.append(f"then {(count - 1) / (times[-1] - times[1]):.1f} tokens/s")
    return "; ".join(parts)
