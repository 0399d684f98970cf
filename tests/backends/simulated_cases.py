"""Runs the portable kernels' cases on the first OpenCL device, which test_oclgrind.py supplies.

A simulator is slow, so it takes the cheapest cases that together reach every path of every kernel.
"""

import os
import re
import sys
from pathlib import Path

from gpurt.backends.base import BackendOptions
from gpurt.backends.registry import open_backend
from gpurt.validation.arrangements import ARRANGEMENTS
from gpurt.validation.check import arrange, check_case
from gpurt.validation.sweep import cases_of


def paths_of(task):
    """Each kernel file, with each switch that is compiled into it."""
    for launch in task.launches:
        yield launch.file, "variant", re.sub(r"\d+", "", task.name)
        yield launch.file, "vectors", launch.vector > 1
        for name, value in launch.defines.items():
            if isinstance(value, bool) or (isinstance(value, str) and value.isidentifier()):
                yield launch.file, name, value
            elif isinstance(value, int):
                yield launch.file, name, value > 1


def candidates(cases, backends):
    for case in cases:
        node, _ = case.instantiate()
        backend = backends[case.precision]
        if (case.apis and "opencl" not in case.apis) or backend.refusal(node):
            continue
        for arrangement in ARRANGEMENTS:
            tasks = backend.tasks(node, *arrange(case, node, backend, arrangement))
            for position, task in enumerate(tasks):
                threads = sum(launch.workgroups * launch.workgroup_size for launch in task.launches)
                yield node.flops + 50 * threads, case, arrangement, position, set(paths_of(task))


def main(ops, kernels=None):
    cases = cases_of(ops)
    backends = {
        precision: open_backend("opencl", BackendOptions(precision=precision, kernels=kernels))
        for precision in {case.precision for case in cases}
    }
    print("device", next(iter(backends.values())).info.name)
    reached = set()
    for _, case, arrangement, position, paths in sorted(
        candidates(cases, backends), key=lambda candidate: candidate[0]
    ):
        if paths <= reached:
            continue
        reached |= paths
        variant = slice(position, position + 1)
        (outcome,) = check_case(
            case, backends[case.precision], arrangement, variant, simulated=True
        )
        print(
            f"{'FAULT' if outcome.fault else 'ok'} {case.id}, {arrangement}: {outcome}", flush=True
        )
    print("files", *sorted({path[0] for path in reached}))


if __name__ == "__main__":
    os.cpu_count = lambda: 1  # Oclgrind's compiler crashes if two threads call it at once
    main(sys.argv[2:], Path(sys.argv[1]) if sys.argv[1] else None)
