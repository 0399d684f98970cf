"""Collects tasks, and runs them under their backend's sanitizer."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, Task
from gpurt.backends.gpu.launch import Variant
from gpurt.cache import cache_directory
from gpurt.errors import DeviceError
from gpurt.ir.dims import current
from gpurt.runtime.progress import show_progress
from gpurt.tensor.tensor import Tensor
from gpurt.validation.sanitizers import child
from gpurt.validation.sanitizers.jobs import Job, job_of
from gpurt.validation.sanitizers.tools import Wrapping, tool_for
from gpurt.validation.tolerance import Fault

LARGE_WORK = 2_000_000  # a simulator takes about ten seconds over it
_WORK_OF_A_THREAD = 50


class Report(NamedTuple):
    fault: Fault | None = None
    skipped: str = ""  # why the tool could not run the task
    in_part: bool = False  # only its first and last workgroups ran


def work_of(task: Task, flops: int) -> int:
    """About how many operations a simulator must carry out."""
    launches = task.launches if isinstance(task, Variant) else ()
    threads = sum(current(launch.workgroups) * launch.workgroup_size for launch in launches)
    return current(flops) + _WORK_OF_A_THREAD * threads


class Sanitizer:
    """It needs only launches and values: no model, and no memory of the backend's."""

    def __init__(self, backend: Backend) -> None:
        self.tool, kernels = tool_for(backend), backend.options.kernels
        self._name, self._kernels = backend.name, kernels and kernels.absolute()
        self._simulates = backend.name.startswith("opencl")
        self._temporary = tempfile.TemporaryDirectory(prefix="gpurt-")
        self._folder, self._jobs = Path(self._temporary.name), list[Job]()

    def add(
        self, task: Task, inputs: Sequence[Tensor], values: Sequence[np.ndarray], flops: int = 0
    ) -> None:
        """Its other tensors start as zeros."""
        assert isinstance(task, Variant)
        is_large = self._simulates and work_of(task, flops) > LARGE_WORK
        job, images = job_of(task, inputs, values, is_large)
        np.savez(self._folder / f"{len(self._jobs)}.npz", *images)
        self._jobs.append(job)

    def reports(self, until_fault: bool = False) -> list[Report]:
        """Runs the tasks, once. There is a report for each, in the order of their adding."""
        reports = [Report(in_part=job.is_large) for job in self._jobs]
        with self._temporary:
            (self._folder / "jobs").write_bytes(
                pickle.dumps((self._name, self._kernels, self._jobs))
            )
            for wrapping in self.tool.passes(self._folder / "log"):
                found = self._all_jobs(wrapping)
                for number, report in show_progress(
                    found, len(reports), f"Running {self.tool.name}"
                ):
                    if report and not reports[number].fault:
                        reports[number] = report
                    if until_fault and report and report.fault:
                        return reports
        return reports

    def _all_jobs(self, wrapping: Wrapping) -> Iterator[tuple[int, Report | None]]:
        """A finding or a crash ends a child, and the next one starts after that job."""
        first, log = 0, self._folder / "log"
        while first < len(self._jobs):
            log.unlink(missing_ok=True)
            number, ended, last_words = None, False, ""
            for line in self._output(wrapping, first):
                if line.startswith(child.BEGINS):
                    number = int(line.removeprefix(child.BEGINS))
                    yield number, None
                elif line.startswith(child.REFUSED) and number is not None:
                    yield number, Report(skipped=line.removeprefix(child.REFUSED).strip())
                else:
                    ended, last_words = ended or line == child.ENDED, f"{last_words} {line}"[-300:]
            logged = log.read_text("utf-8", "replace") if log.exists() else ""
            if number is None:
                details = " ".join(f"{last_words} {logged}".split())
                raise DeviceError(f"{self.tool.name} could not start: {details}")
            if finding := self.tool.first_finding(logged):
                label = re.search(r"\bjob(\d+)_\w+_kernel", finding[1])
                number = int(label[1]) if label else number
                yield number, Report(Fault("sanitizer", f"{self.tool.name} finds: {finding[0]}"))
            elif ended:
                return
            else:
                details = " ".join(f"{logged[:300]} {last_words}".split())
                yield number, Report(Fault("crash", f"under {self.tool.name}: {details}"))
            first = number + 1

    def _output(self, wrapping: Wrapping, first: int) -> Iterator[str]:
        program = [sys.executable, "-P", "-m", child.__name__, str(self._folder), str(first)]
        paths = {
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "GPURT_CACHE_DIR": str(cache_directory().absolute()),
        }
        with subprocess.Popen(
            [*wrapping.words, *program],
            env=os.environ | paths | wrapping.environment,
            cwd=self._folder.anchor,  # Clang cuts off what a file's path shares with this
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                yield from map(str.strip, process.stdout or ())
                if status := process.wait():
                    yield f"(exit status {status})"
            finally:
                process.kill()
