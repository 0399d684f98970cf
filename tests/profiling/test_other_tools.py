"""The names that Nsight and RenderDoc see."""

import shlex
import sys

import onnx
import pytest

import gpurt
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.cli.main import main
from gpurt.profiling import nsight
from tests import absent_devices
from tests.small_models import network, run_json
from tests.support import normal, plans_of, require_backend


@pytest.fixture
def cuda(monkeypatch):
    return absent_devices.install(monkeypatch, "H100")


@pytest.mark.parametrize("chosen", ["1", "conv", "relu"])
def test_the_ncu_command_runs_the_same_model(chosen, cuda, tmp_path, monkeypatch, capsys):
    onnx.save(network(), path := tmp_path / "it's; $(a model).onnx")
    options = ["--backend", cuda, "--precision", "fp16", "--keep-fp32", "Softmax", "--seed", "3"]
    assert main(["profile", str(path), *options, "--ncu", chosen]) == 0
    words = shlex.split(capsys.readouterr().out)
    start = words.index(sys.executable)
    ncu, arguments = words[:start], words[start + 3 :]
    assert (ncu[0], ncu[ncu.index("--nvtx-include") + 1]) == ("ncu", "step 1/")
    assert arguments == [
        *("profile", "--nvtx", "--backend=cuda", "--precision=fp16", "--keep-fp32=Softmax"),
        *("--seed=3", str(path)),
    ]

    names, labelled = [], GpuBackend.labelled
    monkeypatch.setattr(GpuBackend, "labelled", lambda x, y: names.append(y) or labelled(x, y))
    status, result = run_json(capsys, *arguments)
    assert (status, result["ranges"][1]) == (0, "conv")
    assert names == [x for n, name in enumerate(result["ranges"]) for x in (f"step {n}", name)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--backend=cuda", "--ncu=99"], "has the number or name '99'"),
        (["--backend=cuda", "--ncu=sofmax"], "softmax"),
        (["--backend=cpu", "--ncu=conv"], "ncu profiles CUDA kernels"),
        (["--backend=cuda", "--ncu=0", "--by-op"], "take only the model's options"),
    ],
)
def test_what_ncu_cannot_profile_is_refused(options, message, cuda, model_file, capsys):
    assert main(["profile", str(model_file), *options]) == 2
    assert message in capsys.readouterr().err


def test_a_run_in_ranges_computes_the_outputs(kernel_backend):
    with gpurt.Session(network(), [kernel_backend]) as session:
        feeds, backend = (
            {"x": normal(1, 8, 13, 13)},
            session._runner.compiler.backends[kernel_backend],
        )
        expected = session.run(feeds)["y"]
        session.run({"x": normal(1, 8, 13, 13, seed=5)})
        steps = nsight.run_in_ranges(session, feeds)
        assert (backend.read(steps[-1].outputs[0]).ravel() == expected.ravel()).all()


def test_each_cuda_source_has_a_name_of_its_own():
    nvrtc = pytest.importorskip("gpurt.backends.cuda.nvrtc")
    texts = [f'extern "C" __global__ void fill_kernel(int* y) {{ *y = {n}; }}' for n in (1, 2)]
    names = [nvrtc.kernel_name("fill", text) for text in texts]
    assert names[0] != names[1]
    assert f"\0{names[0]}\0".encode() in nvrtc.cubin("fill", texts[0], 80)


def test_dispatches_carry_their_steps_names(monkeypatch):
    with gpurt.Session(network(), [require_backend("vulkan")]) as session:
        from gpurt.backends.vulkan.driver import text

        session.run({"x": normal(1, 8, 13, 13)})
        (plan,), names = plans_of(session), []
        backend = plan.backends["vulkan"]
        context = backend.queue._context
        if not context.adapter.has_labels:
            pytest.skip("this Vulkan loader has no debug labels")
        begin = context._begin_label

        def noting(commands, label):
            names.append(text(label.pLabelName))
            begin(commands, label)

        monkeypatch.setattr(context, "_begin_label", noting)
        backend.record([step.task for step in plan.steps])
    assert set(names) == {step.name for step in plan.steps}
