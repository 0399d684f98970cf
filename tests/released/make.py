"""Has release dfeff49 write `files/`. It needs OpenCL, and a checkout of the release:

PYTHONPATH=RELEASE:. python tests/released/make.py
"""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from gpurt.tools.cases.case import CASES

import gpurt
from gpurt.backends.gpu import device
from gpurt.cli.main import main
from gpurt.compiler import costs, tuner
from gpurt.frontends.onnx import ir_nodes

# Today's names, which absent_devices.py uses.
device.CooperativeMatrix, Released = device.MatrixUnits, device.Capabilities
device.Capabilities = lambda *x, cooperative_matrix: Released(*x, matrix_units=cooperative_matrix)

from tests.released import interface, scenarios  # noqa: E402
from tests.released.scenarios import FILES, network  # noqa: E402

device.Capabilities = Released


def write_json(name, value):
    (FILES / name).write_text(json.dumps(value, indent=1) + "\n")


def tunings(patch):
    """The clock favours the kind of variant that has won least, and never the default."""
    wins, winners = Counter(), set()

    def time_tasks(step, tasks):
        kinds = [(step.op, *filter(str.isalpha, task.name.split())) for task in tasks]
        scores = [(wins[step.backend.name, kind], -len(kind)) for kind in kinds]
        winner = min(range(1, len(tasks)), key=scores.__getitem__)
        wins[step.backend.name, kinds[winner]] += 1
        winners.add(tasks[winner].name)
        return [1 if i == winner else 2 for i in range(len(tasks))]

    patch.setattr(tuner, "time_tasks", time_tasks)
    chosen = {}
    for gpu, precision in scenarios.TUNED:
        names = scenarios.variants(gpu, precision, patch, tune=True)
        chosen[f"{gpu}, {precision}"] = {step: x for step, x in names.items() if x in winners}
    write_json("tuned_variants.json", chosen)


def timings(patch):
    """All steps take equally long, so that whole plans are raced too."""
    patch.setattr(costs, "time_step", lambda step: 1e-3)
    for gpu, precision in scenarios.TIMED:
        scenarios.steps_of(network(), gpu, precision, patch, "cpu", scheduler="measured")


def failures(scratch):
    for op, model in scenarios.failing_models().items():
        onnx.save(model, path := scratch / f"{op}.onnx")
        folder, kernels = FILES / "failures" / op, scenarios.lazy_kernels(op, scratch / op)
        options = ["--backend", "opencl", "--kernels", kernels, "--save-failure", folder]
        assert main(list(map(str, ["validate", path, *options]))) == 1
        outputs = gpurt.Session(folder / "model.onnx", ["cpu"]).run(np.load(folder / "inputs.npz"))
        np.savez(folder / "expected.npz", **outputs)


def ops():
    """A few of each kind as a saved failure holds them, and the reprs that keys are made of."""
    listed = []
    by_kind = sorted(CASES, key=lambda case: type(case.op.head).__name__)
    for _, group in itertools.groupby(by_kind, lambda case: type(case.op.head)):
        stored = {json.dumps(ir_nodes._encode(case.op)): repr(case.op) for case in group}
        short = [pair for pair in stored.items() if len(pair[0]) < 1500]
        listed += short[:: len(short) // 3 + 1]
    write_json("ops.json", dict(listed))


def profile(scratch):
    onnx.save(network(), model := str(scratch / "network.onnx"))
    saved = FILES / "profile.json"
    with saved.open("w") as file, contextlib.redirect_stdout(file):
        main(["profile", model, "--backend", "cpu", "--json"])
    main(["profile", str(saved), "--trace", str(FILES / "trace.json")])


if __name__ == "__main__":
    shutil.rmtree(FILES, ignore_errors=True)
    FILES.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for make in (tunings, timings):
            os.environ["GPURT_CACHE_DIR"] = str(cache := scratch / make.__name__)
            with pytest.MonkeyPatch.context() as patch:
                make(patch)
            shutil.copy(cache / f"{make.__name__}-v1.json", FILES)
        failures(scratch)
        ops()
        profile(scratch)
        (FILES / "interface.txt").write_text("\n".join(sorted(interface.facts(scratch))) + "\n")
