"""The system's own programs start without waking the daemon, and lose nothing by it."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import PROGRAMS, ask, succeed, wait_until
from live import Daemon, functions, grouped, privileged, stacks
from test_containers import FAST, catch_up


def installed(source: Path, path: Path) -> Path:
    """A file with the date of one from a package."""
    shutil.copy(source, path)
    os.utime(path, (1000, 1000))
    return path


def open_files(daemon: Daemon) -> set[str]:
    found = set()
    for descriptor in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        try:
            found.add(os.readlink(descriptor).removesuffix(" (deleted)"))
        except FileNotFoundError:
            pass
    return found


# It sleeps for longer than a new process keeps the daemon alert.
QUIET_THEN_PLUGIN = """
import _ctypes, ctypes, os, sys, time
plugin, *earlier = sys.argv[1:]
libraries = [ctypes.CDLL(path) for path in earlier]
time.sleep(2.3)
for library in libraries:
    library.work(ctypes.c_double(0.1))
    _ctypes.dlclose(library._handle)
ctypes.CDLL(plugin).work(ctypes.c_double(0.2))
os.truncate(plugin, 0)
os._exit(0)
"""


@privileged
@pytest.mark.parametrize("earlier", [[], ["libplugin-second.so"]], ids=["added", "swapped"])
def test_a_new_library_has_names_though_it_is_gone_at_once(
    store: Path, tmp_path: Path, earlier: list[str]
) -> None:
    def has_names(turn: int) -> bool:
        plugin = shutil.copy(PROGRAMS / "libplugin-first.so", tmp_path / f"{turn}.so")
        command = ["/usr/bin/python3", "-c", QUIET_THEN_PLUGIN, plugin]
        # No full ring and no window's end is to wake the daemon.
        with Daemon(store, "--frequency", 49, "--window", "60s"):
            with subprocess.Popen(command + [PROGRAMS / name for name in earlier]) as job:
                assert job.wait() == 0
        return "burn_in_first" in functions(store, "--pid", job.pid)

    # On a busy machine, the daemon may not get to run in time.
    assert any(has_names(turn) for turn in range(10))


@privileged
def test_held_files_give_their_names_until_they_change_and_are_let_go(
    store: Path, tmp_path: Path
) -> None:
    place = succeed("findmnt", "-no", "TARGET,FSTYPE", "-T", tmp_path).stdout.split()
    if place[0] != "/" or place[1] not in ("ext4", "xfs", "f2fs"):
        pytest.skip("the temporary folder is not on a local disk at the root")
    program = installed(PROGRAMS / "split", tmp_path / f"held{os.getpid()}")
    plugin = installed(PROGRAMS / "libplugin-first.so", tmp_path / "plugin.so")
    time.sleep(2.1)  # until their change times are old enough

    with Daemon(store, *FAST) as daemon:

        def are_held() -> bool:
            succeed(program, 0.01)
            succeed(PROGRAMS / "churn", "plugins", plugin)
            return {str(program), str(plugin)} <= open_files(daemon)

        wait_until(are_held, "the files are held")
        installed(PROGRAMS / "libplugin-second.so", plugin)
        succeed(PROGRAMS / "churn", "plugins", plugin)
        catch_up(store)
        succeed(program, 0.3)
        program.unlink()
        plugin.unlink()
        wait_until(lambda: not {str(program), str(plugin)} & open_files(daemon), "they are let go")

    assert ask(store, "query", "--symbol", "burn_in_second")["samples"] > 30
    pids = grouped(store, "pid", "--comm", program.name)
    last = stacks(store, "--pid", max(pids, key=lambda pid: pids[pid]), "--symbol", "sixty")
    assert sum(count for stack, count in last.items() if stack[1] == "_start") > 20
