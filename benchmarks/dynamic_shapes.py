"""What a shape that a session has not seen costs, on a text encoder and a CUDA GPU.

python benchmarks/dynamic_shapes.py [MODEL] [--precision fp16]
"""

import argparse
import time
from typing import Any

import numpy as np

import gpurt

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PAIRS, WARM_UP = 200, 20
LARGEST_BATCH, LONGEST_TEXT = 32, 256


class CountedBuffer:
    """The driver's own count of used memory would include other processes."""

    live_bytes = 0

    def __init__(self, buffer: Any, nbytes: int) -> None:
        self._buffer, self._nbytes, self.ptr = buffer, nbytes, buffer.ptr
        CountedBuffer.live_bytes += nbytes

    def __del__(self) -> None:
        type(self).live_bytes -= self._nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MINILM)
    parser.add_argument("--precision")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    session = gpurt.Session(options.model, ["cuda"], options.precision)
    (backend,) = session._open_runner().compiler.backends.values()
    allocate = backend.allocate
    backend.allocate = lambda nbytes: CountedBuffer(allocate(nbytes), nbytes)
    random = np.random.default_rng(options.seed)
    shapes = random.choice(LARGEST_BATCH * LONGEST_TEXT, PAIRS, replace=False)

    unseen, again, kernels, held = [], [], [], []
    for shape in zip(shapes // LONGEST_TEXT + 1, shapes % LONGEST_TEXT + 1, strict=True):
        feeds = {x.name: np.zeros(shape, x.dtype) for x in session.inputs}
        feeds["input_ids"] += random.integers(1000, 30000, shape)
        feeds["attention_mask"] += 1
        for times in (unseen, again):
            start = time.perf_counter()
            session.run(feeds)
            times.append(1e3 * (time.perf_counter() - start))
        kernels.append(len(backend._kernels))
        held.append(CountedBuffer.live_bytes / 2**20)

    print(f"{backend.info.name}, {options.precision or 'fp32'}, {PAIRS} shapes, numpy to numpy")
    print(f"an unseen shape: median {np.median(unseen):.1f} ms, ", end="")
    print(f"at most {max(unseen[WARM_UP:]):.0f} ms after the first {WARM_UP}")
    print(f"the same again: median {np.median(again):.1f} ms")
    print(f"kernels: {kernels[WARM_UP - 1]} in the first {WARM_UP} shapes, ", end="")
    print(f"{kernels[-1] - kernels[WARM_UP - 1]} after")
    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(np.array(held), 4))
    print(f"most memory in device buffers, in each quarter of the run: {quarters} MiB")


if __name__ == "__main__":
    main()
