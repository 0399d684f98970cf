"""The manual's examples run as they stand, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpurt

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text("utf-8")


def examples_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_a_pages_examples_run_in_order(page, tmp_path, request):
    """As in a clone after the quick start."""
    for folder in ("examples", "kernels"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    if "resnet18" in examples_of(page):
        shutil.copytree(request.getfixturevalue("resnet18"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "gpurt").symlink_to(Path(gpurt.__file__).parent)
    (tmp_path / "page.py").write_text(examples_of(page), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    if missing := re.search("DeviceError: (the \\w+ backend is not available.*)", done.stderr):
        pytest.skip(missing[1])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", text_of(page)):
        path = PAGES[page].parent / (target or page)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"(docs/{page})" not in text_of("README.md")] == ["README.md"]


def test_every_public_name_is_in_the_api_page():
    assert not [name for name in gpurt.__all__ if f"`{name}" not in text_of("api.md")]
