"""The manual's examples run as they stand, and what it names exists."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.cli.main import main
from tests.frontends.onnx.test_open_sizes import PINNING
from tests.support import normal, onnx_model

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(x.relative_to(ROOT).as_posix() for x in ROOT.glob("docs/**/*.md"))]
TREE = "docs/internals/architecture.md"
# A page may shorten a path to start in one of these.
BASES = [ROOT / base for base in ("", "gpurt", "gpurt/backends/gpu", "kernels")]


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def examples_of(page, language):
    return "\n".join(re.findall(f"^```(?:{language})\n(.*?)^```", text_of(page), re.S | re.M))


@pytest.fixture
def clone(tmp_path):
    for folder in ("examples", "kernels"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "gpurt").symlink_to(Path(gpurt.__file__).parent)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    return tmp_path


def run(arguments, folder, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if missing := re.search(r"rror: (the \w+ backend is not available.*)", done.stderr):
        pytest.skip(missing[1])
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page, "python")])
def test_a_pages_python_examples_run_in_order(page, clone, request):
    """As in a clone after the quick start."""
    if "resnet18" in examples_of(page, "python"):
        shutil.copytree(request.getfixturevalue("resnet18"), clone, dirs_exist_ok=True)
    (clone / "page.py").write_text(examples_of(page, "python"), "utf-8")
    run(["page.py"], clone)


def test_the_shell_examples_run_in_order(clone):
    """One tiny classifier stands in for every model, and numpy for the device, to be quick."""
    model = onnx_model(
        """(float[batch, 3, 4, 4] x) => (float[batch, 8] y) {
            f = Flatten(x)
            g = MatMul(f, w)
            y = Softmax(g)
        }""",
        w=(48, 8),
    )
    for name in ("model.onnx", "resnet18.onnx"):
        onnx.save(model, clone / name)
    (clone / "resnet18_labels.txt").write_text("\n".join("abcdefgh"))
    inputs = {"x": normal(1, 3, 4, 4)}
    np.savez(clone / "x.npz", **inputs)
    np.savez(clone / "theirs.npz", **gpurt.Session(model, ["cpu"]).run(inputs))
    (clone / "no-drivers").mkdir()
    hidden = dict.fromkeys(("OCL_ICD_VENDORS", "VK_DRIVER_FILES"), str(clone / "no-drivers"))
    script = ["-m", "tests.shell_examples", "\n".join(examples_of(x, "sh") for x in PAGES)]
    run(script, clone, **hidden, CUDA_VISIBLE_DEVICES="", GPURT_CACHE_DIR="cache")


@pytest.mark.parametrize("page", [page for page in PAGES if "gpurt " in examples_of(page, "bash")])
def test_the_commands_that_cannot_run_here_have_real_flags(page, capsys):
    lines = examples_of(page, "bash").replace("\\\n", "")
    for command, arguments in re.findall(r"^gpurt (\w+)(.*)", lines, re.M):
        assert main([command, "--help"]) == 0
        known = capsys.readouterr().out.split()
        assert [flag for flag in re.findall(r"--[\w-]+", arguments) if flag not in known] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / (target or Path(page).name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_that_a_page_names_exist(page):
    """Capitals mark a placeholder, as in `DIR/portable/pool.c`."""
    quoted = re.findall(r"`((?:[a-z\d_.]+/)+(?:[a-z\d_]+\.\w+)?|\.ci/[\w-]+)`", text_of(page))
    scripts = re.findall(
        r"(?<![\w/.])[a-z.]+/[\w/]+\.(?:py|sh|jpg)\b", examples_of(page, "sh|bash")
    )
    ours = re.findall(r"python -m (?!onnxruntime_genai\.)([\w.]+)", text_of(page))
    modules = [f"{x.replace('.', '/')}*" for x in ours]
    paths = [path.rstrip("/") for path in (*quoted, *scripts, *modules)]
    assert [path for path in paths if not any(any(base.glob(path)) for base in BASES)] == []


def test_the_pages_that_the_code_names_exist():
    folders = ("gpurt", "kernels", "benchmarks", "examples", "tests")
    files = [x for folder in folders for x in (ROOT / folder).rglob("*.*") if x.is_file()]
    texts = (x.read_bytes() for x in files if x.suffix != ".pyc")
    named = {name for text in texts for name in re.findall(rb"docs/[\w/-]+\.md", text)}
    assert named
    assert {name.decode() for name in named} <= set(PAGES)


def test_the_tree_shows_the_folders_that_exist():
    drawn, parents = set(), [ROOT]
    for indent, names in re.findall(r"^( *)((?:\w+/ ?)+)", examples_of(TREE, "text"), re.M):
        folders = [parents[len(indent) // 2] / name for name in names.split()]
        parents[len(indent) // 2 + 1 :] = folders[:1]
        drawn.update(folders)
    assert [folder for folder in drawn if not folder.is_dir()] == []
    assert {x.parent for x in ROOT.glob("gpurt/*/__init__.py")} <= drawn


def test_the_guide_lists_the_operators_that_pin():
    table = text_of("docs/guide/shapes.md").partition("| operator | pins |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| (\w+) \|", table, re.M)) == set(PINNING)


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"({page})" not in text_of("README.md")] == ["README.md"]


def test_every_public_name_and_session_option_is_in_the_api_page():
    names = [*gpurt.__all__, *inspect.signature(gpurt.Session).parameters]
    assert [name for name in names if f"`{name}" not in text_of("docs/reference/api.md")] == []
