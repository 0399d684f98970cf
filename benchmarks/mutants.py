"""Plants bugs mechanically in the kernels or the rewrites, and counts those that the tools find.

python -m benchmarks.mutants --count 420 --jobs 16 --results opencl.jsonl
python -m benchmarks.mutants --backend cuda --files cuda/ --count 40 --results cuda.jsonl
python -m benchmarks.mutants --rewrites --count 100 --results rewrites.jsonl

It skips what the results' file has decided, so it can be stopped and started again. A survivor is
a miss, unless harmless_mutants.txt argues that it changes nothing.
"""

import argparse
import json
import multiprocessing
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from benchmarks import mutant_trials as trials
from benchmarks.mutations import Mutant, kernel_mutants, python_mutants, sampled
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN

STAGES = {"check": trials.by_check, "sanitize": trials.by_sanitizer, "validate": trials.by_validate}
Results = dict[str, dict[str, str]]  # by a mutant's id, and then by stage


def harmless() -> set[str]:
    lines = Path(__file__).with_name("harmless_mutants.txt").read_text().splitlines()
    return {line.split()[0] for line in lines if line and not line.startswith("#")}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no stray write reaches another mutant's trial."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            return "crashed"


def is_open(stage: str, known: dict[str, str], retry: Sequence[str]) -> bool:
    if known.get("check") == "invalid" or (stage == "sanitize" and is_found(known, "check")):
        return False
    return stage not in known or known[stage] in retry


def is_found(known: dict[str, str], *stages: str) -> bool:
    return any(known.get(stage) in ("killed", "crashed") for stage in stages)


def report(mutants: Sequence[Mutant], results: Results, stages: Sequence[str]) -> None:
    argued, counts, counted = harmless(), Counter[str](), []
    for mutant in mutants:
        known = results[mutant.id]
        found = is_found(known, *stages[:2])
        if stages[0] not in known:
            counts["not tried yet"] += 1
        elif known[stages[0]] in ("invalid", "unchanged"):
            counts[
                {"invalid": "do not compile", "unchanged": "change no output"}[known[stages[0]]]
            ] += 1
        elif mutant.id in argued and not found:
            counts["are argued harmless"] += 1
        else:
            counted.append(known)
            if not found:
                print(mutant, known)
    print(
        f"{len(mutants)} mutants:",
        *(f"{n} {what}," for what, n in counts.items()),
        len(counted),
        "count",
    )
    tools = {
        "check": ["check"],
        "check --sanitize": ["check", "sanitize"],
        "validate": ["validate"],
    }
    for title, own in (tools if "check" in stages else {"validate": ["rewrite"]}).items():
        if tried := [known for known in counted if own[0] in known]:
            killed = sum(is_found(known, *own) for known in tried)
            print(f"{title} finds {killed} of {len(tried)}: {killed / len(tried):.1%}")


def parsed_options() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "python -m benchmarks.mutants", None, __doc__, formatter_class=formatter
    )
    parser.add_argument("--results", type=Path, default=Path("mutants.jsonl"))
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--rewrites", action="store_true", help="mutate these, not the kernels")
    parser.add_argument("--files", default="", help="only those whose path holds this")
    parser.add_argument("--count", type=int, default=420)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=list(STAGES))
    parser.add_argument("--retry", nargs="*", default=["undecided"], help="outcomes to try again")
    parser.add_argument("--patience", type=float, default=float("inf"), help="CPU seconds a trial")
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="then it starts no more"
    )
    return parser.parse_args()


def main() -> None:
    options, began, lock = parsed_options(), time.monotonic(), threading.Lock()
    multiprocessing.set_forkserver_preload([trials.__name__])
    results: Results = defaultdict(dict)
    for line in options.results.read_text().splitlines() if options.results.exists() else ():
        entry = json.loads(line)
        results[entry["id"]][entry["stage"]] = entry["outcome"]
    if options.rewrites:
        paths = sorted(trials.REWRITES.glob("[a-z]*.py"))
        every = [x for path in paths for x in python_mutants(path.name, path.read_text())]
    else:
        checks, shared = apart(trials.checks_on, options.backend)
        files = sorted(shared.union(*(check.files for check in checks)))
        every = [x for file in files for x in kernel_mutants(file, (BUILT_IN / file).read_text())]
    mutants = sampled([x for x in every if options.files in x.file], options.count, options.seed)
    argued = harmless()

    def work(mutant: Mutant) -> None:
        known = results[mutant.id]
        for stage in ["rewrite"] if options.rewrites else options.stages:
            is_late = time.monotonic() - began > options.seconds
            if (
                is_late
                or (known and mutant.id in argued)
                or not is_open(stage, known, options.retry)
            ):
                continue
            if options.rewrites:
                known[stage] = apart(trials.of_rewrite, mutant)
            else:
                own = trials.checks_for(mutant, checks, shared)
                known[stage] = apart(STAGES[stage], mutant, options.backend, own, options.patience)
            entry = {"version": 1, "id": mutant.id, "stage": stage, "outcome": known[stage]}
            with lock, options.results.open("a") as file:
                print(json.dumps(entry), file=file)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, mutants))
    report(mutants, results, ["rewrite"] if options.rewrites else list(STAGES))


if __name__ == "__main__":
    main()
