import contextlib
import json

import numpy as np
import pytest

import gpurt
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.compiler.tuning import tuner
from gpurt.compiler.tuning.rehearsal import is_clear
from gpurt.compiler.tuning.timing import time_step
from gpurt.validation.cases.case import CASES
from tests import absent_devices
from tests.random_graphs import unoptimised_outputs
from tests.support import assert_close, normal, plans_of, require_backend

FEEDS = {"x": normal(16, 32)}


@pytest.fixture(autouse=True)
def tunings_file(monkeypatch, tmp_path):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    return tmp_path / "tunings-v1.json"


@pytest.fixture
def measured(monkeypatch):
    """The variants of every step that gets measured. The last always wins."""
    calls = []

    def time_tasks(step, tasks):
        calls.append([task.name for task in tasks])
        return [1 / (1 + i) for i in range(len(tasks))]

    @contextlib.contextmanager
    def rehearsal(plan, backend, candidates):
        yield lambda new, old: all(task.name == calls[-1][-1] for task in new.values())

    monkeypatch.setattr(tuner, "time_tasks", time_tasks)
    monkeypatch.setattr(tuner, "rehearsal", rehearsal)
    return calls


def twin_products(rows=16):
    b = gpurt.GraphBuilder()
    y = b.input("x", (rows, 32))
    for seed in range(2):
        y = b.matmul(y, b.constant(normal(32, 32, seed=seed)))
    return b.build({"y": y})


def variants(graph, **options):
    (plan,) = plans_of(gpurt.Session(graph, [require_backend("opencl")], **options))
    return [step.task.name for step in plan.steps]


def test_winners_are_measured_once_and_apply_to_every_later_load(measured):
    default, tuned = variants(twin_products()), variants(twin_products(), tune=True)
    assert tuned == [measured[0][-1]] * 2 != default
    assert variants(twin_products(), tune=True) == variants(twin_products()) == tuned
    assert len(measured) == 1
    variants(twin_products(rows=8), tune=True)
    assert len(measured) == 2


def test_a_damaged_file_or_a_lost_variant_is_measured_again(measured, tunings_file):
    tuned, sound = variants(twin_products(), tune=True), tunings_file.read_text()
    for damaged in (sound[:-5], sound.replace(json.dumps(tuned[0]), '"gone"')):
        tunings_file.write_text(damaged)
        assert variants(twin_products()) == [measured[0][0]] * 2
        assert variants(twin_products(), tune=True) == tuned
        assert tunings_file.read_text() == sound


def test_saving_keeps_what_another_process_saved(measured, tunings_file):
    backend = plans_of(gpurt.Session(twin_products(), ["cpu"]))[0].backends["cpu"]
    files = [tuner.Tuner(measure=True).file for _ in range(2)]
    for number, file in enumerate(files):
        file.put(backend, f"step{number}", "variant")
        file.save()
    assert list(tuner.Tuner(measure=False).file.of(backend)) == ["step0", "step1"]


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_really_tuning_keeps_the_result(kernel_backend, precision):
    graph = twin_products()
    session = gpurt.Session(graph, [kernel_backend], precision, tune=True)
    assert_close(session.run(FEEDS), unoptimised_outputs(graph, FEEDS), 2e-3 if precision else 1e-5)


def test_timing_a_loaded_plans_steps_does_it_no_harm(backend):
    graph = twin_products()
    session = gpurt.Session(graph, [backend], placement={"matmul2": "cpu"})
    assert all(0 < time_step(step) < 10 for step in plans_of(session)[0].steps)
    assert_close(session.run(FEEDS), unoptimised_outputs(graph, FEEDS))


def test_every_op_has_a_repr_that_can_be_a_key_in_another_process():
    for case in CASES:
        assert " at 0x" not in repr(case.instantiate()[0].op)


def test_a_variant_that_wins_only_alone_is_not_chosen(measured, monkeypatch):
    never = contextlib.nullcontext(lambda new, old: False)
    monkeypatch.setattr(tuner, "rehearsal", lambda *arguments: never)
    assert variants(twin_products(), tune=True) == [measured[0][0]] * 2


def test_tuning_again_replaces_choices_that_were_made_alone(measured, tunings_file, caplog):
    tuned, content = variants(twin_products(), tune=True), json.loads(tunings_file.read_text())
    ((device, entries),) = content["devices"].items()
    content["devices"][device] = {min(entries): measured[0][1]}
    tunings_file.write_text(json.dumps(content))
    assert "earlier release" not in caplog.text
    assert variants(twin_products()) == [measured[0][1]] * 2
    assert caplog.text.count("earlier release") == 1
    assert variants(twin_products(), tune=True) == tuned


@pytest.mark.parametrize(("when_rested", "is_chosen"), [(0.9, True), (1.1, False)])
def test_a_variant_must_win_after_a_rest_too(when_rested, is_chosen, monkeypatch):
    settings, rests = ([absent_devices.install(monkeypatch, "RTX 4090")], "fp16"), []

    def chosen(**options):
        (plan,) = plans_of(gpurt.Session(twin_products(), *settings, **options))
        return [step.task.name for step in plan.steps]

    def seconds(backend, replay):
        return 1.0 if replay() == usual else when_rested if rests[-1] else 0.9

    usual = chosen()
    monkeypatch.setattr(tuner, "time_tasks", lambda step, tasks: [1] * len(tasks))
    monkeypatch.setattr(GpuBackend, "record", lambda _, x, *a: lambda: [y.name for y in x])
    monkeypatch.setattr(GpuBackend, "time", seconds)
    monkeypatch.setattr("time.sleep", rests.append)
    assert (chosen(tune=True) != usual) == is_chosen


def test_a_gain_is_clear_only_if_it_stands_out_of_the_noise():
    noise = list(normal(20) - np.median(normal(20)))
    assert is_clear([x + 2 for x in noise] + [-1000])
    assert not is_clear([x + 0.1 for x in noise] + [1000])
    assert not is_clear([0.0] * 5)
