"""Runs ONNX's node tests through gpurt.compat.onnx_backend, with their own tolerances.

python -m tests.node_tests BACKEND... runs them all, and prints what is wrong and the counts.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from packaging.version import Version

import gpurt
from gpurt.compat import onnx_backend
from gpurt.ir.types import BFLOAT16

PASSED, REFUSED, RANDOM = "passed", "refused", "random"
SOUND = (PASSED, REFUSED, RANDOM)
REFUSALS = Path(__file__).with_name("refused_node_tests.txt")
CORRECTED_IN_1_24 = (  # older versions of onnx expect other outputs
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    is_older = Version(onnx.__version__) < Version("1.24")
    return [case for case in cases if not (is_older and case.name in CORRECTED_IN_1_24)]


@functools.cache
def may_be_refused(backend):
    rows = (line.split() for line in REFUSALS.read_text().splitlines() if line.startswith("test_"))
    return {name for name, *only_kernels in rows if backend != "cpu" or not only_kernels}


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_as_expected(case, actual, expected):
    rtol = case.rtol
    if actual.dtype == expected.dtype == BFLOAT16:  # as ONNX's own runner has it
        actual, expected, rtol = np.float32(actual), np.float32(expected), 2**-6
    np.testing.assert_allclose(actual, expected, rtol, case.atol, err_msg=case.name, strict=True)


def outcome(case, backend):
    """One of SOUND, or what went wrong."""
    # These expect numpy's own draws. tests/frontends/onnx/test_random.py has the distributions.
    is_random = case.name.startswith("test_bernoulli")
    try:
        prepared = onnx_backend.prepare(case.model, backends=[backend])
        for inputs, outputs in case.data_sets:
            results = prepared.run([_array(x) for x in inputs])
            for actual, expected in zip(results, map(_array, outputs), strict=True):
                if is_random:
                    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                    continue
                assert_as_expected(case, actual, expected)
    except gpurt.UnsupportedError as error:
        is_listed = case.name in may_be_refused(backend)
        return REFUSED if is_listed else f"refused, and not in {REFUSALS.name}: {error}"
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return RANDOM if is_random else PASSED


def _outcome_at(position, backend):
    return node_cases()[position].name, outcome(node_cases()[position], backend)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--match", default="", help="a regular expression for the tests' names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    chosen = [i for i, case in enumerate(node_cases()) if re.search(options.match, case.name)]
    wrong = 0
    # Forked before any device is open, so that the workers need not make the cases again.
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for backend in options.backends:
            counts = collections.Counter()
            run = functools.partial(_outcome_at, backend=backend)
            for name, result in pool.imap_unordered(run, chosen, chunksize=8):
                counts[result if result in SOUND else "wrong"] += 1
                if result not in SOUND:
                    print(f"{backend}: {name}: {result}", flush=True)
                if counts.total() % 250 == 0 or counts.total() == len(chosen):
                    print(
                        f"{backend}: {counts.total()} of {len(chosen)}: {dict(counts)}", flush=True
                    )
            wrong += counts["wrong"]
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
