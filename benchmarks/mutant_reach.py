"""Which lines of a kernel file an API compiles, and which could make a GPU spin if mutated."""

import re
from collections.abc import Iterator, Sequence

_ONLY_ON = {
    "__CUDACC__": "cuda",
    "__CUDA_ARCH__": "cuda",
    "HAS_WARP_SHUFFLE": "cuda",
    "RUN": "cuda",  # the layout of wgmma's weights
    "__OPENCL_VERSION__": "opencl",
    "VULKAN": "vulkan",
    "DIVIDES_ROUGHLY": "vulkan",  # few OpenCL devices need that division, and Vulkan always has it
}
_DIRECTIVE = re.compile(r"\s*#\s*(ifdef|if|ifndef|elif|else|endif)\b(.*)")
_WAITS = re.compile(r"barrier|[Rr]ing\b|\b(cluster_|tma_|copy_bulk|send_words|setmaxnreg|bar\.)")
_LOOPS = re.compile(r"\bwhile \(|(?<!UNROLL )\bfor \(")
_BRANCHES = re.compile(r"\b(if|for|return|continue|break|BARRIER)\b")
_DEFINED = re.compile(r"#define (\w+)|(\w+) [-+*^]?= |\+\+(\w+)|^FUNCTION \w+ (\w+)")


def _holds(directive: str, condition: str, api: str) -> bool | None:
    """None if more than the API decides."""
    named = [name for name in re.findall(r"\w+", condition) if name in _ONLY_ON]
    if not named or directive == "ifndef" or "||" in condition:
        return None
    if any(_ONLY_ON[name] != api for name in named):
        return False
    return True if re.fullmatch(r"\s*(defined\()?\w+\)?\s*", condition) else None


def lines_of_other_apis(text: str, api: str) -> Iterator[int]:
    branches: list[list[bool | None]] = []  # of each open #if
    for number, line in enumerate(text.split("\n"), start=1):
        if found := _DIRECTIVE.match(line):
            if found[1].startswith("if"):
                branches.append([])
            branches[-1].append(_holds(found[1], found[2], api))
            if found[1] == "endif":
                branches.pop()
        elif any(latest is False or True in earlier for *earlier, latest in branches):
            yield number


def _statements(lines: Sequence[str]) -> Iterator[tuple[str, ...]]:
    statement: list[str] = []
    for line in lines:
        statement.append(line)
        code = line.partition("//")[0].strip()
        if not code or code[0] == "#" or code[-1] in ";{}":
            yield tuple(statement)
            statement = []


def steering_lines(kernel: str) -> set[str]:
    """Those of a kernel and its headers on which a loop's end or a barrier's phase may depend."""
    code = {x: re.sub("//.*", "", "\n".join(x)) for x in _statements(kernel.split("\n"))}
    waits = re.search(r"wait_until_\w+\(|barrier_wait\(", kernel.partition("\nKERNEL ")[2])
    patterns = (_LOOPS, _WAITS, _BRANCHES) if waits else (_LOOPS, _WAITS)
    steering = {x for x in code if any(pattern.search(code[x]) for pattern in patterns)}
    while True:
        names = {name for x in steering for name in re.findall(r"\w+", code[x])}
        more = {x for x in code if any(names & set(made) for made in _DEFINED.findall(code[x]))}
        if more <= steering:
            return {line for statement in steering for line in statement}
        steering |= more
