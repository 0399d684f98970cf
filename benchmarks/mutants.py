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
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import mutant_rewrites
from benchmarks import mutant_trials as trials
from benchmarks.mutant_reach import lines_of_other_apis, steering_lines
from benchmarks.mutant_worker import Worker
from benchmarks.mutations import Mutant, kernel_mutants, python_mutants, sampled
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN, KernelFiles
from gpurt.backends.registry import open_backend

STAGES = {"check": trials.by_check, "sanitize": trials.by_sanitizer, "validate": trials.by_validate}
TOOLS = {"check": ["check"], "check --sanitize": ["check", "sanitize"], "validate": ["validate"]}
_FOUND = ("killed", "crashed", "hung")
_LEFT_OUT = {"invalid": "do not compile or stop the compiler", "unchanged": "change no output"}
Results = dict[str, dict[str, str]]  # by a mutant's id, and then by stage


def harmless() -> set[str]:
    lines = Path(__file__).with_name("harmless_mutants.txt").read_text().splitlines()
    return {line.split()[0] for line in lines if line and not line.startswith("#")}


def _survey(backend: str, _: object) -> tuple[list[trials.Check], set[str], bool]:
    return *trials.checks_on(backend), open_backend(backend, BackendOptions()).info.is_gpu


def _of_kernels(checks: list[trials.Check], shared: set[str], api: str) -> Iterator[Mutant]:
    for file in sorted(shared.union(*(check.files for check in checks))):
        text = (BUILT_IN / file).read_text()
        foreign = set(lines_of_other_apis(text, api))
        yield from (x for x in kernel_mutants(file, text) if x.line not in foreign)


def _cannot_spin(mutants: list[Mutant], checks: list[trials.Check]) -> list[Mutant]:
    kernels = {kernel for check in checks for kernel in check.kernels}
    steering = set().union(*(steering_lines(KernelFiles().text(kernel)) for kernel in kernels))
    return [x for x in mutants if x.before not in steering]


def _controlled(worker: Worker, stage: str, trial: trials.Trial) -> tuple[str, str]:
    """A kill counts if the sound kernel passes that check, and no earlier mutant is to blame."""
    was_fresh = worker.is_fresh
    outcome, check = worker.call(STAGES[stage], trial)
    if outcome not in _FOUND:
        return outcome, ""
    control = trial._replace(mutant=None, checks=[check], patience=float("inf"))

    def control_passes() -> bool:
        return check is not None and worker.call(STAGES[stage], control)[0] == "survived"

    if (outcome != "crashed" or was_fresh) and control_passes():
        return outcome, check.title
    worker.stop()
    if not was_fresh:
        return _controlled(worker, stage, trial)
    return (outcome, check.title) if control_passes() else ("false alarm", check and check.title)


def is_open(stage: str, known: dict[str, str], retry: Sequence[str]) -> bool:
    if known.get("check") == "invalid" or (stage == "sanitize" and is_found(known, "check")):
        return False
    return stage not in known or known[stage] in retry


def is_found(known: dict[str, str], *stages: str) -> bool:
    return any(known.get(stage) in _FOUND for stage in stages)


def report(mutants: Sequence[Mutant], results: Results, tools: dict[str, list[str]]) -> None:
    argued, counts, counted = harmless(), Counter[str](), []
    first = next(iter(tools.values()))[0]
    for mutant in mutants:
        known = results[mutant.id]
        found = is_found(known, first, "sanitize")
        if first not in known:
            counts["are not tried yet"] += 1
        elif known[first] in _LEFT_OUT:
            counts[_LEFT_OUT[known[first]]] += 1
        elif mutant.id in argued and not is_found(known, *known):
            counts["are argued harmless"] += 1
        else:
            counted.append(known)
            if not found:
                print(mutant, known)
    others = "".join(f"{n} {what}, " for what, n in counts.items())
    print(f"{len(mutants)} mutants: {others}{len(counted)} count")
    for title, stages in tools.items():
        if tried := [known for known in counted if stages[0] in known]:
            killed = sum(is_found(known, *stages) for known in tried)
            print(f"{title} finds {killed} of {len(tried)}: {killed / len(tried):.1%}")


def parsed_options() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "python -m benchmarks.mutants", None, __doc__, formatter_class=formatter
    )
    parser.add_argument("--results", type=Path, default=Path("mutants.jsonl"))
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--rewrites", action="store_true", help="mutate these, not the kernels")
    parser.add_argument("--files", nargs="+", default=[""], help="those whose path holds one")
    parser.add_argument("--count", type=int, default=420)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ids", nargs="+", help="try only these of the sample")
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
    multiprocessing.set_forkserver_preload([trials.__name__, mutant_rewrites.__name__])
    results: Results = defaultdict(dict)
    for line in options.results.read_text().splitlines() if options.results.exists() else ():
        entry = json.loads(line)
        results[entry["id"]][entry["stage"]] = entry["outcome"]
    if options.rewrites:
        paths = sorted(mutant_rewrites.REWRITES.glob("[a-z]*.py"))
        every = [x for path in paths for x in python_mutants(path.name, path.read_text())]
    else:
        (checks, shared, is_gpu), _ = (surveyor := Worker()).call(_survey, options.backend)
        surveyor.stop()
        every = list(_of_kernels(checks, shared, options.backend.partition(":")[0]))
        every = _cannot_spin(every, checks) if is_gpu else every
    every = [x for x in every if any(part in x.file for part in options.files)]
    mutants, argued = sampled(every, options.count, options.seed), harmless()

    workers: dict[int, Worker] = defaultdict(Worker)  # by thread

    def tried(stage: str, mutant: Mutant) -> tuple[str, str]:
        """The outcome, and what decided it."""
        worker = workers[threading.get_ident()]
        if not options.rewrites:
            own = trials.checks_for(mutant, checks, shared)
            return _controlled(
                worker, stage, trials.Trial(mutant, options.backend, own, options.patience)
            )
        outcome, rule = worker.call(mutant_rewrites.of_rewrite, mutant)
        worker.stop()
        return "invalid" if outcome in ("crashed", "hung") else outcome, rule

    def work(mutant: Mutant) -> None:
        known = results[mutant.id]
        for stage in ["rewrite"] if options.rewrites else options.stages:
            is_late = time.monotonic() - began > options.seconds
            is_settled = known and mutant.id in argued
            if is_late or is_settled or not is_open(stage, known, options.retry):
                continue
            known[stage], cause = tried(stage, mutant)
            entry = {"id": mutant.id, "stage": stage, "outcome": known[stage], "by": cause}
            with lock, options.results.open("a") as file:
                print(json.dumps({"version": 1, **entry}), file=file)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, (x for x in mutants if not options.ids or x.id in options.ids)))
    report(mutants, results, {"validate": ["rewrite"]} if options.rewrites else TOOLS)


if __name__ == "__main__":
    main()
