"""Programs that were written against release dfeff49 keep working."""

from tests.released import interface
from tests.released.scenarios import FILES


def test_nothing_is_removed_and_nothing_more_is_required(tmp_path):
    released = set((FILES / "interface.txt").read_text().splitlines())
    today = interface.facts(tmp_path)
    relaxed = {fact.replace(" takes ", " requires ") for fact in today}  # it may become optional
    assert sorted(released - today - relaxed) == []

    old_names = {fact.partition(" takes ")[0].removesuffix(" exists") for fact in released}
    demands = [fact for fact in today - released if " requires " in fact]
    assert [fact for fact in demands if fact.partition(" requires ")[0] in old_names] == []
