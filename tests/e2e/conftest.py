"""Fixtures for the end-to-end tests, which run the built programs as a user would."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

import pytest

from harness import PMUCTL, PMUD, PROGRAMS
from live import privileged
from package import build_package

pytest_plugins = ["fleet"]

# At import, so that fixtures of every scope stay off the network too.
for variable in [name for name in os.environ if name.startswith("DEBUGINFOD_")]:
    del os.environ[variable]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--part", choices=["plain", "address"], help="only that build's part")


def build_for(item: pytest.Item) -> str:
    """A sanitizer slows the daemon, so most tests that sample for real are the plain build's."""
    if item.get_closest_marker("threads") or item.get_closest_marker("sanitized"):
        return "address"
    if item.get_closest_marker("plain") or privileged.mark in item.iter_markers():
        return "plain"
    return "address"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if part := config.getoption("--part"):
        config.hook.pytest_deselected(items=[i for i in items if build_for(i) != part])
        items[:] = [item for item in items if build_for(item) == part]


@pytest.fixture
def store(tmp_path: Path) -> Path:
    """A path where no store is yet."""
    return tmp_path / "pmud.db"


@pytest.fixture(autouse=True)
def own_environment(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> None:
    """Keeps the tests away from the user's store and cache."""
    monkeypatch.delenv("PMUD_STORE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def public() -> Iterator[Path]:
    """A folder that any user may use, with copies of the programs."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        for program in (PMUD, PMUCTL, PROGRAMS / "split"):
            shutil.copy(program, name)
        yield Path(name)


@pytest.fixture(scope="session")
def package(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The .deb file."""
    if not shutil.which("dh"):
        pytest.skip("needs debhelper: contrib/install-packages package")
    return build_package(tmp_path_factory.mktemp("package"))
