"""Checks the profiler on a machine's devices: do its parts add up, and what are the ceilings?

python benchmarks/profiler.py resnet50-1.onnx --backend cuda --backend vulkan --precision fp16
"""

import argparse
import statistics
from pathlib import Path

import gpurt
from gpurt.profiling import comparison, roofline, tables
from gpurt.profiling.host import HostClock
from gpurt.profiling.latency import Feeds, end_to_end_seconds
from gpurt.profiling.results import Profile
from gpurt.profiling.run import profile_session
from gpurt.runtime.sample_inputs import generate_inputs


def sums(profile: Profile) -> str:
    traced_us = max(x.start_us + x.us for x in profile.timeline)
    ratios = (
        f"rows / replay {profile.total_us / profile.linear_us:.3f}; "
        f"phases / end to end {sum(profile.host.values()) / profile.end_to_end_us:.3f}; "
        f"traced run / end to end {traced_us / profile.end_to_end_us:.2f}"
    )
    return "\n  ".join([profile.title, *tables.summary(profile), ratios])


def distortion(session: gpurt.Session, feeds: Feeds, runs: int = 90) -> str:
    """The phases of the median timed run, which a profile does not choose to suit the plain one."""
    clock = HostClock(session, feeds)
    pairs = [
        ([end_to_end_seconds(session, feeds) for _ in range(2)][-1], clock.microseconds())
        for _ in range(runs)
    ]
    timed = statistics.median(sum(phases.values()) for _, phases in pairs)
    return (
        f"  median phases / end to end {timed / statistics.median(x for x, _ in pairs) / 1e6:.3f}"
    )


def false_marks(first: Profile, second: Profile) -> str:
    """The two are profiles of the same plan."""
    pairs = [*comparison.pairs(first, second, by_op=False), *comparison.totals(first, second)]
    marked = [str(x) for x in pairs if x.exceeds_noise]
    return "\n    ".join([f"  measured again, {len(marked)} of {len(pairs)} are marked", *marked])


def ceilings(backend: str) -> str:
    kinds = ("fp32", "tf32", "fp16", "bf16", "int8")
    speeds = ", ".join(f"{x} {roofline.flops_per_second(backend, x) / 1e12:.4g}" for x in kinds)
    copy, launch = roofline.bytes_per_second(backend), roofline.launch_seconds(backend)
    return f"{backend}: TFLOP/s {speeds}; {copy / 1e9:,.0f} GB/s; {launch * 1e6:.2f} us a launch"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backend", action="append", required=True)
    parser.add_argument("--precision")
    arguments = parser.parse_args()
    for backend in arguments.backend:
        print(ceilings(backend))
        for model in arguments.models:
            with gpurt.Session(model, [backend], precision=arguments.precision) as session:
                feeds = generate_inputs(session, None)
                first, second = (profile_session(session, feeds, model.name) for _ in range(2))
                print(sums(first), distortion(session, feeds), false_marks(first, second), sep="\n")
