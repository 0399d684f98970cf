"""The program that a sanitizer runs. It prints each job's number as it begins it."""

import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpurt.backends.base import BackendOptions, Task
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.gpu.launch import Launch
from gpurt.backends.probes import devices_of
from gpurt.errors import DeviceError
from gpurt.validation.sanitizers.jobs import Job

BEGINS, REFUSED, ENDED = "gpurt begins job", "gpurt cannot compile it:", "gpurt has run all jobs"


class _Labelling(GpuBackend):
    """compute-sanitizer logs from another process, so only a kernel's name can tell its job."""

    numbers: dict[Task, int]

    def _sources_of(self, task: Task) -> list[tuple[Launch, Source]]:
        def labelled(source: Source) -> Source:
            entry = f"job{self.numbers[task]}_{source.entry}"
            if source.native:
                program = source.native.renamed(
                    f"job{self.numbers[task]}_{source.native.name}_kernel"
                )
                return source._replace(text=repr(program), native=program)
            text = source.text.replace(f" {source.entry}_kernel(", f" {entry}_kernel(")
            return source._replace(entry=entry, text=text)

        return [(launch, labelled(source)) for launch, source in super()._sources_of(task)]


def _opened(name: str, kernels: Path | None, jobs: Sequence[Job], first: int) -> GpuBackend:
    api, _, index = name.partition(":")
    if api == "opencl":
        os.cpu_count = lambda: 1  # Oclgrind's compiler crashes if two threads call it at once
    device = devices_of(api)[0 if api == "opencl" else int(index or 0)]
    device.keeps_line_numbers = True
    if api == "opencl" and "Oclgrind" not in device.info.name:
        raise DeviceError(f"Oclgrind did not take the place of {device.info.name}")
    if api != "cuda":
        return GpuBackend(name, device, BackendOptions(kernels=kernels))
    backend = _Labelling(name, device, BackendOptions(kernels=kernels))
    backend.numbers = {job.task: number for number, job in enumerate(jobs)}
    backend.prepare([job.task for job in jobs[first:]])
    return backend


def main(folder: Path, first: int) -> None:
    name, kernels, jobs = pickle.loads((folder / "jobs").read_bytes())
    backend, log = _opened(name, kernels, jobs, first), folder / "log"
    for number, job in list(enumerate(jobs))[first:]:
        print(f"\n{BEGINS} {number}", flush=True)
        try:
            backend.prepare([job.task])
        except DeviceError as error:
            print(REFUSED, " ".join(str(error).split()), flush=True)
            continue
        with np.load(folder / f"{number}.npz") as images:
            for root, image in zip(job.roots, images.values(), strict=True):
                root.buffer = backend.allocate(image.size)
                if image.size:
                    backend.write_bytes(root.buffer, 0, image)
        os.environ["OCLGRIND_QUICK"] = str(int(job.is_large))
        replay = backend.record([job.task])
        replay()
        backend.finish()
        for root in job.roots:
            root.buffer = None
        if not isinstance(backend, _Labelling) and log.exists() and log.stat().st_size:
            return
    print(f"\n{ENDED}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
