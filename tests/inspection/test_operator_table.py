from pathlib import Path

import pytest

from gpurt.inspection.operator_table import operator_table


def test_the_documented_table_is_current():
    written = (Path(__file__).parents[2] / "docs/reference/operators.md").read_text()
    current = operator_table()
    if written.splitlines()[2] != current.splitlines()[2]:
        pytest.skip("docs/reference/operators.md was generated for another version of onnx")
    assert written == current, "write it anew with `python -m gpurt.inspection.operator_table`"
