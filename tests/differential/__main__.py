"""Compares generated models with onnxruntime, and fails on any unexplained difference."""

import argparse
import functools
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import onnx

from tests.differential.comparison import compare
from tests.differential.models import generate
from tests.support import BACKENDS


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("--graphs", type=int, default=5000)
    parser.add_argument("--backend", choices=BACKENDS, default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--show", action="store_true", help="print each model and its inputs")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.graphs)
    reasons, firings, failed = Counter(), Counter(), 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        outcomes = pool.map(functools.partial(compare, backend=options.backend), seeds)
        for done, (seed, outcome) in enumerate(zip(seeds, outcomes, strict=True), start=1):
            if options.show:
                model, feeds = generate(seed)
                print(onnx.printer.to_text(model), feeds, sep="\n")
            for line in outcome.unexplained:
                print(line, flush=True)
            failed += bool(outcome.unexplained)
            reasons.update(outcome.reasons)
            firings.update(outcome.firings)
            if done % 500 == 0:
                print(f"{done} graphs, {failed} unexplained", file=sys.stderr)
    for title, counts in (("Graphs with explained differences", reasons), ("Firings", firings)):
        print(title, *(f"{count:7} {name}" for name, count in counts.most_common()), sep="\n")
    print(f"{len(seeds)} graphs on {options.backend}, {failed} with unexplained differences")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
