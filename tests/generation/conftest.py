import functools
import shutil

import pytest

from gpurt import Generator
from tests.generation import exports


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives each layout's folder, which tests share and must not change."""
    return functools.cache(functools.partial(exports.export, tmp_path_factory.mktemp("exports")))


@pytest.fixture(scope="session")
def _generators(exported):
    return functools.cache(lambda layout: Generator(exported(layout), backends=["cpu"]))


@pytest.fixture
def opened(_generators):
    """Gives each layout's generator on numpy, with an empty cache and its earlier plans."""

    def fresh(layout):
        (generator := _generators(layout)).reset()
        return generator

    return fresh


@pytest.fixture
def copied(exported, tmp_path):
    """Gives a folder of the test's own."""
    return lambda layout: shutil.copytree(exported(layout), tmp_path / f"my {layout}")
