"""The pages' measured figures are those of benchmarks/results.json."""

import json

import pytest

from benchmarks import results
from benchmarks.overview import LOSS


@pytest.fixture
def saved():
    return json.loads(results.RESULTS.read_bytes())


def test_the_pages_are_current(saved):
    for path, text in results.generated(saved).items():
        assert path.read_text("utf-8") == text, "run `python -m benchmarks.results`"


def test_every_section_is_shown_with_its_origin(saved):
    page = results.PAGES[0].read_text("utf-8")
    for name, section in saved.items():
        assert f"<!-- results: {name} -->" in page
        assert not section["rows"] or all(section[key] for key in ("command", "hardware", "commit"))


def test_new_figures_replace_their_own_precision_alone(saved):
    before = dict(saved["fp32"])
    row = {"fp16 gpurt": 2.0, "fp16 graph": 7.0, "fp16 compiled": 5.0}
    results.take(saved, dict.fromkeys(saved["fp16"]["rows"], row), "abc1234")
    assert "| BERT-base | 32 | **2.000** | 7.000 | 5.000 | 2.50x |" in results.block("fp16", saved)
    assert "| ResNet-50 | **2.00** | 5.00 | **2.00** | 5.00 |" in results.block("headline", saved)
    assert (saved["fp16"]["commit"], saved["fp16"]["notes"]) == ("abc1234", [])
    assert saved["fp32"] == before


def test_a_failed_workload_is_not_dropped_in_silence(saved):
    with pytest.raises(SystemExit, match="bert:32"):
        results.take(saved, saved["fp16"]["rows"] | {"bert:32": {"failed": True}}, "abc1234")


def test_the_overview_shows_a_loss_against_the_faster_peer(saved):
    saved["fp16"]["rows"]["bert:1"] |= {"fp16 gpurt": 4.0, "fp16 graph": 2.0, "fp16 compiled": 8.0}
    assert f'fill="{LOSS}">0.50x<' in results.generated(saved)[results.OVERVIEW]
