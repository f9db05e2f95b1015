"""Under load and a fork storm, the daemon stays flat and accounts for every sample."""

import ctypes
import os
import platform
import signal
import statistics
import struct
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator

import pytest

from harness import ask, shared_file
from live import Daemon, privileged

pytestmark = privileged

SYS_BPF = {"x86_64": 321, "aarch64": 280}
BPF_PROG_GET_FD_BY_ID, BPF_ENABLE_STATS = 13, 32
BPF_PROG_TYPE_PERF_EVENT = 7
FORK_STORM = "while :; do /bin/true; (:); done"


@contextmanager
def bpf(command: int, argument: int) -> Iterator[int]:
    attr = ctypes.create_string_buffer(struct.pack("I", argument), 16)
    fd = ctypes.CDLL(None).syscall(SYS_BPF[platform.machine()], command, attr, len(attr))
    if fd < 0:
        pytest.skip("this kernel does not count the runs of a BPF program")
    try:
        yield fd
    finally:
        os.close(fd)


def fd_numbers(folder: Path, name: str) -> Iterator[int]:
    for file in folder.iterdir() if folder.is_dir() else [folder]:
        try:
            lines = file.read_text().splitlines()
        except FileNotFoundError:
            continue
        yield from (int(line.split()[1]) for line in lines if line.startswith(name + ":"))


def copier_id(proc: Path) -> int | None:
    """The daemon's other programs are on tracepoints."""
    for file in (proc / "fdinfo").iterdir():
        if BPF_PROG_TYPE_PERF_EVENT in fd_numbers(file, "prog_type"):
            return next(fd_numbers(file, "prog_id"))
    return None


@contextmanager
def background(*command: object) -> Iterator[None]:
    with subprocess.Popen([str(word) for word in command], start_new_session=True) as job:
        try:
            yield
        finally:
            os.killpg(job.pid, signal.SIGTERM)


def soak(store: Path, seconds: int, *loads: list[object]) -> tuple[list[int], list[int]]:
    """Checks the count of samples. Returns resident memory and descriptors, a second apart."""
    memory, descriptors = [], []
    with ExitStack() as outer:
        # The kernel runs the stack copier once for each sample that it takes, and counts the runs.
        outer.enter_context(bpf(BPF_ENABLE_STATS, 0))
        with Daemon(store, "--frequency", 999, "--window", "1s") as daemon, ExitStack() as running:
            proc = Path(f"/proc/{daemon.process.pid}")
            program_id = copier_id(proc)
            if program_id is None:
                pytest.skip("the daemon cannot use BPF here")
            program = outer.enter_context(bpf(BPF_PROG_GET_FD_BY_ID, program_id))
            for load in (["bash", "-c", FORK_STORM], *loads):
                running.enter_context(background(*load))
            for _ in range(seconds):
                time.sleep(1)
                memory.append(next(fd_numbers(proc / "status", "VmRSS")))
                descriptors.append(len(os.listdir(proc / "fd")))
        produced = next(fd_numbers(Path(f"/proc/self/fdinfo/{program}"), "run_cnt"))
    event = next(event for event in ask(store, "status")["events"] if event["stream"] == "cpu")
    print(f"The kernel produced {produced}; the store has {event}")
    assert event["samples"] > 0
    assert event["samples"] + event["lost"] + event["dropped"] == produced
    return memory, descriptors


@pytest.mark.threads
def test_every_sample_is_stored_lost_or_dropped(store: Path) -> None:
    soak(store, 4)


@pytest.mark.long
def test_twenty_minutes_leave_memory_and_descriptors_flat(store: Path) -> None:
    seconds = int(os.environ.get("PMUD_SOAK_SECONDS", 1200))
    memory, descriptors = soak(store, seconds, [shared_file("bench/mixed-load"), seconds + 600])
    early, late = slice(seconds // 4, seconds // 2), slice(3 * seconds // 4, None)
    for name, values in (("KB", memory), ("descriptors", descriptors)):
        print(
            name, [statistics.median(values[part]) for part in (early, late)], "peak", max(values)
        )
    assert statistics.mean(memory[late]) == pytest.approx(statistics.mean(memory[early]), rel=0.1)
    assert min(descriptors[late]) == min(descriptors[early])
