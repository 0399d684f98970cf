"""One configuration's time on one case, against the device's ceilings."""

from dataclasses import dataclass

from gpurt.backends.tracing import LaunchInfo
from gpurt.errors import printable_lines
from gpurt.ir.types import is_8_bit, is_narrow_float, precision_name
from gpurt.profiling import roofline
from gpurt.profiling.results import Bound
from gpurt.profiling.tables import rate
from gpurt.user_kernels import jobs, tuning
from gpurt.user_kernels.bench import Bench
from gpurt.user_kernels.cases import Case
from gpurt.user_kernels.definition import Configuration, name_of
from gpurt.user_kernels.results import Timing


@dataclass(frozen=True)
class KernelProfile(Timing):
    kernel: str
    device: str
    cache: str
    bytes: int  # of its inputs and outputs
    flops: int  # 0 unless the kernel states them
    memory_us: float  # the least that moving those bytes takes, by the device's copy
    compute_us: float  # likewise for its arithmetic
    bound: Bound
    launches: list[LaunchInfo]

    def __str__(self) -> str:
        us = max(self.median_us, 1e-9)
        speeds = [f"{rate(self.bytes / us / 1e3)} GB/s, {self.memory_us / us:.0%} of a copy's"]
        if self.flops:
            speeds.append(
                f"{rate(self.flops / us / 1e6)} TFLOP/s, {self.compute_us / us:.0%} of peak"
            )
        doubt = "" if self.flops else ", unless by arithmetic: give `flops` to tell"
        lines = [
            f"{self.kernel} ({name_of(self.configuration)}) on {self.device}: {self.case}",
            f"{us:,.2f} us with {self.cache} caches, spread {self.spread_us / us:.1%}",
            "; ".join(speeds),
            f"bound by {self.bound}{doubt}",
            *map(_line, self.launches),
        ]
        return printable_lines("\n".join(lines))

    __repr__ = __str__


def _line(x: LaunchInfo) -> str:
    resources = (
        (x.registers, "{} registers"),
        (x.spilled_bytes, "{:,} bytes spilled"),
        (x.shared_bytes, "{:,} bytes shared"),
        (x.occupancy, "occupancy {:.0%}"),
    )
    told = (style.format(value) for value, style in resources if value is not None)
    return ", ".join([f"{x.kernel}: {x.grid:,} workgroups of {x.workgroup}", *told])


def profile_of(bench: Bench, case: Case, fixed: Configuration, cache: str) -> KernelProfile:
    definition, place = bench.definition, bench.place
    definition.reference.output_types(case.signature, case.arrays)
    inputs, outputs = definition.tensors(place.backend, case.signature)
    configuration, task = bench.choose(case.signature, inputs, outputs, fixed)
    (timing,) = tuning.timings(definition, place, case, [configuration], cache != "warm")
    nbytes = sum(x.root.nbytes for x in (*inputs, *outputs))
    flops, backend = definition.count_flops(case.signature), jobs.opened(place)
    dtype = (inputs or outputs)[0].dtype
    arithmetic = precision_name(dtype) if is_narrow_float(dtype) else "int8" * is_8_bit(dtype)
    memory = nbytes / roofline.bytes_per_second(place.backend)
    compute = flops and flops / roofline.flops_per_second(place.backend, arithmetic or "fp32")
    launching = len(task.launches) * roofline.launch_seconds(place.backend)
    return KernelProfile(
        **vars(timing),
        kernel=definition.file.name,
        device=jobs.device_of(place)[0],
        cache=cache,
        bytes=nbytes,
        flops=flops,
        memory_us=memory * 1e6,
        compute_us=compute * 1e6,
        bound=roofline.bound_of(timing.median_us / 1e6, memory, compute, launching),
        launches=backend.launches(task),
    )
