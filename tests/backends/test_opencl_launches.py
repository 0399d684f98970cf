"""OpenCL's replays, with a command buffer and without."""

import pytest

from benchmarks.endurance import FEEDS, residual_network
from gpurt import Session
from tests.support import assert_close, require_backend


@pytest.fixture
def buffers():
    """The module, which forgets what it found out about the device."""
    require_backend("opencl")
    from gpurt.backends.opencl import command_buffers

    command_buffers.extension_of.cache_clear()
    yield command_buffers
    command_buffers.extension_of.cache_clear()


@pytest.fixture
def session(buffers):
    with Session(residual_network(3), ["opencl"]) as session:
        yield session


@pytest.fixture
def _offered(buffers, session):
    context = session._open_runner().compiler.backends["opencl"].queue._context
    oldest, newest = buffers._KNOWN_VERSIONS
    if not oldest <= buffers._version(context.devices[0]) <= newest:
        pytest.skip("the driver has no known version of cl_khr_command_buffer")


def check(session):
    reference = Session(residual_network(3), ["cpu"])
    given = [{name: x * scale for name, x in FEEDS.items()} for scale in range(1, 7)]
    for future, feeds in zip(list(map(session.run_async, given)), given, strict=True):
        assert_close(future.result(), reference.run(feeds))


@pytest.mark.usefixtures("_offered")
def test_later_replays_launch_no_single_kernel(buffers, session, monkeypatch):
    first = session.run(FEEDS)
    with monkeypatch.context() as patch:
        patch.setattr(buffers.library, "clEnqueueNDRangeKernel", None)
        assert_close(session.run(FEEDS), first, 0)
    check(session)


def test_an_unknown_version_is_left_alone(buffers, session, monkeypatch):
    monkeypatch.setattr(buffers, "_version", lambda device: (0, 10, 0))
    monkeypatch.setattr(buffers, "CommandBuffer", None)
    check(session)


@pytest.mark.usefixtures("_offered")
def test_a_driver_that_fails_the_trial_is_named_and_not_used(buffers, session, monkeypatch, caplog):
    monkeypatch.setattr(buffers.CommandBuffer, "enqueue", lambda self: True)
    check(session)
    assert "failed a trial" in caplog.text


@pytest.mark.usefixtures("_offered")
def test_a_buffer_that_is_still_pending_gives_way_to_single_launches(buffers, session, monkeypatch):
    session.run(FEEDS), session.run(FEEDS)
    monkeypatch.setattr(buffers.CommandBuffer, "enqueue", lambda self: False)
    check(session)
