import itertools

from hypothesis import given
from hypothesis import strategies as st

from gpurt.backends.vulkan.waves import Access, waves


def reads(start, end, memory="arena"):
    return Access(memory, start, end, writes=False)


def writes(start, end, memory="arena"):
    return Access(memory, start, end, writes=True)


def test_branches_share_a_wave_though_they_are_not_neighbours():
    source, left, further, right = (
        [writes(0, 8)],
        [reads(0, 8), writes(8, 16)],
        [reads(8, 16), writes(16, 24)],
        [reads(0, 8), writes(0, 8, "other")],
    )
    assert waves([source, left, further, right]) == [[0], [1, 3], [2]]


def conflict(first, second):
    return any(
        a.memory == b.memory and (a.writes or b.writes) and a.start < b.end and b.start < a.end
        for a, b in itertools.product(first, second)
    )


accesses = st.builds(
    lambda memory, start, size, written: Access(memory, start, start + size, written),
    *(st.integers(0, 1), st.integers(0, 6), st.integers(1, 3), st.booleans()),
)


@given(st.lists(st.lists(accesses, max_size=3), max_size=10))
def test_a_command_comes_just_after_the_last_that_it_conflicts_with(commands):
    wave_of = {i: number for number, wave in enumerate(waves(commands)) for i in wave}
    for i, command in enumerate(commands):
        earlier = [wave_of[j] for j in range(i) if conflict(commands[j], command)]
        assert wave_of[i] == max(earlier, default=-1) + 1
