"""The decoders of decoders.py in PyTorch, at fp16 with a static cache: generation.py's peer.

A layer is compiled once, and a whole token is captured as one CUDA graph.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.decoders import Shape

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP16 = {"dtype": torch.float16, "device": DEVICE}
torch.set_grad_enabled(False)


def normed(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, 1e-5)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def layer(
    residual: Tensor,
    added: Tensor,
    weights: list[Tensor],
    cache: list[Tensor],
    places: Tensor,
    rotation: list[Tensor],
    mask: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """A prompt has no mask. The last sum is left to the next layer, to fuse with its norm."""
    first_gain, qkv, out, second_gain, gate_and_up, down = weights
    (keys, values), tokens = cache, len(residual)
    _, kv_heads, _, head = keys.shape
    residual = residual + added
    heads = functional.linear(normed(residual, first_gain), qkv).view(1, tokens, -1, head)
    q, k, v = heads.transpose(1, 2).split([heads.shape[2] - 2 * kv_heads, kv_heads, kv_heads], 1)
    q, k = rotated(q, *rotation), rotated(k, *rotation)
    keys[:, :, places], values[:, :, places] = k, v
    if mask is None:
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        y = y.transpose(1, 2)
    else:  # a group's heads are the rows of one product, so the cache is read once
        scores = q.reshape(1, kv_heads, -1, head) @ keys.transpose(2, 3)
        y = (scores * head**-0.5 + mask).softmax(-1) @ values
    residual = residual + functional.linear(y.reshape(tokens, -1), out)
    gate, up = functional.linear(normed(residual, second_gain), gate_and_up).chunk(2, -1)
    return residual, functional.linear(functional.silu(gate) * up, down)


def choose(residual: Tensor, added: Tensor, gain: Tensor, head: Tensor) -> Tensor:
    logits = functional.linear(normed(residual[-1:] + added[-1:], gain), head)
    return logits.argmax(-1)


class Decoder:
    def __init__(self, s: Shape) -> None:
        def matrix(n: int, k: int) -> Tensor:
            return torch.randn(n, k, **FP16).mul_(k**-0.5)

        torch.manual_seed(0)
        self.shape, self.gain = s, torch.ones(s.width, **FP16)
        self.table, self.head = (matrix(s.vocabulary, s.width) for _ in range(2))
        self.layers = [
            [
                self.gain.clone(),
                matrix((s.heads + 2 * s.kv_heads) * s.head, s.width),
                matrix(s.width, s.width),
                self.gain.clone(),
                matrix(2 * s.mlp, s.width),
                matrix(s.width, s.mlp),
            ]
            for _ in range(s.layers)
        ]
        angles = torch.arange(s.context)[:, None] * 5e5 ** -(torch.arange(0, s.head, 2) / s.head)
        self.rotation = [x.to(**FP16) for x in (angles.cos(), angles.sin())]
        self.compiled = [torch.compile(f, dynamic=False, fullgraph=True) for f in (layer, choose)]

    def step(self, length: int, is_compiled: bool = True) -> Callable[..., Tensor]:
        """With a cache of its own, for so many positions."""
        s = self.shape
        one_layer, last = self.compiled if is_compiled else (layer, choose)
        size = (1, s.kv_heads, -(-length // 64) * 64, s.head)
        caches = [[torch.randn(size, **FP16) for _ in range(2)] for _ in self.layers]
        every = torch.arange(size[2], device=DEVICE)

        def run(ids: Tensor, places: Tensor) -> Tensor:
            mask = torch.where(every <= places, 0, -torch.inf).half() if len(ids) == 1 else None
            x, rotation = self.table[ids], [table[places] for table in self.rotation]
            added = torch.zeros_like(x)
            for weights, cache in zip(self.layers, caches, strict=True):
                x, added = one_layer(x, added, weights, cache, places, rotation, mask)
            return last(x, added, self.gain, self.head)

        return run

    def generator(self, context: int, count: int) -> Callable[[], object]:
        """Generates `count` tokens after that context. It waits only for the last."""
        step = self.step(context + count)
        token, place = (torch.tensor([n], device=DEVICE) for n in (0, context))

        def advance() -> None:
            token.copy_(step(token, place))
            place.add_(1)

        replay = captured(advance)

        def generate() -> object:
            place.fill_(context)
            for _ in range(count):
                replay()
            return token.item()

        return generate

    def prompts(self, length: int) -> dict[str, Callable[[], object]]:
        ids, places = (
            torch.arange(length, device=DEVICE) % 1000,
            torch.arange(length, device=DEVICE),
        )
        eager, compiled, token = self.step(length, False), self.step(length), ids[:1].clone()
        replay = captured(lambda: token.copy_(compiled(ids, places)))
        return {
            "eager": lambda: eager(ids, places).item(),
            "compiled": lambda: (replay(), token.item()),
        }


def captured(work: Callable[[], object]) -> Callable[[], object]:
    for _ in range(2):
        work()
    if DEVICE != "cuda":
        return work
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def replay(keep_alive: object = work) -> None:  # the graph holds only its tensors' addresses
        graph.replay()

    return replay
