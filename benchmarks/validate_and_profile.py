"""Validates and profiles models: is there a false alarm, how long does it take, do the rows add up?

python benchmarks/validate_and_profile.py resnet50-1.onnx models/*.tflite --backend cuda
"""

import argparse
import time
from pathlib import Path

import gpurt

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


def measure(model: Path, backend: str, precision: str | None) -> bool:
    options = {"backends": [backend, "cpu"], "precision": precision}
    profile = gpurt.profile(model, **options)  # which also compiles the kernels
    began = time.perf_counter()
    validation = gpurt.validate(model, **options)
    seconds = time.perf_counter() - began
    print(
        f"{profile.title}: {len(validation.steps)} steps validated in {seconds:.1f} s, "
        f"using {max((step.tolerance_used for step in validation.steps), default=0):.0%} "
        f"of a tolerance at most; rows {profile.total_us:,.0f} us, "
        f"replay in order {profile.linear_us:,.0f} us",
        flush=True,
    )
    if not validation.ok:
        print(validation)
    return validation.ok


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", choices=PRECISIONS, action="append")
    arguments = parser.parse_args()
    passed = [
        measure(model, arguments.backend, None if precision == "fp32" else precision)
        for model in arguments.models
        for precision in arguments.precision or PRECISIONS
    ]
    raise SystemExit(0 if all(passed) else 1)
