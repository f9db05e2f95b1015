"""Debian 12 under QEMU, with no network, driven through the agent on its second serial port."""

import hashlib
import os
import platform
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE, SOURCE, Result, run, succeed, wait_until

HERE = Path(__file__).resolve().parent
IMAGES = SOURCE / "build-test/vm"
RECIPE = ("make-image", "agent", "agent.service")

KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 systemd.show_status=0"
    # Under emulation these cost time and protect nothing.
    " mitigations=off cryptomgr.notests"
    # On a busy host the timer seems broken, and the kernel would panic.
    " no_timer_check"
)


def obstacle() -> str | None:
    """Why no guest can run here."""
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        return "the package must be built on Debian 12 to run in the guest"
    if platform.machine() != "x86_64":
        return "the guest is x86-64, and the package built here is not"
    for program in ("qemu-system-x86_64", "mmdebstrap", "genext2fs"):
        if not shutil.which(program):
            return f"needs {program}: contrib/install-packages vm"
    if os.geteuid() != 0 and run("mmdebstrap", "--unshare-helper", "true").returncode != 0:
        return "making the guest's disk needs root, or user namespaces and a range in /etc/subuid"
    return None


def image(depends: str) -> Path:
    """The folder of a disk and kernel that satisfy a Depends field. The latest one is kept."""
    recipe = b"".join((HERE / name).read_bytes() for name in RECIPE)
    folder = IMAGES / hashlib.sha256(recipe + depends.encode()).hexdigest()[:16]
    if not folder.exists():
        shutil.rmtree(IMAGES, ignore_errors=True)
        unfinished = IMAGES / "unfinished"
        unfinished.mkdir(parents=True)
        subprocess.run([HERE / "make-image", unfinished, depends], check=True)
        unfinished.rename(folder)
    return folder


class Guest:
    """A booted machine with the files of `payload` in /media. Its image is never changed."""

    def __init__(self, image: Path, payload: Path) -> None:
        self._work = tempfile.TemporaryDirectory()
        self._received = b""
        self._broken = False
        work = Path(self._work.name)
        self._console = work / "console"
        succeed("/sbin/mke2fs", "-q", "-t", "ext4", "-d", payload, work / "payload.img", "64M")
        self._port, theirs = socket.socketpair()
        # Emulated, and beside other tests, installing a package can take minutes.
        self._port.settimeout(4 * PATIENCE)
        self._monitor, their_monitor = socket.socketpair()
        self._monitor.settimeout(PATIENCE)
        with theirs, their_monitor, self._console.open("w") as console:
            self._qemu = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64"),
                    *("-accel", "tcg", "-smp", "2", "-m", "1024"),
                    *("-nodefaults", "-display", "none", "-nic", "none", "-snapshot"),
                    *("-kernel", "vmlinuz", "-append", KERNEL_ARGUMENTS),
                    *("-drive", "id=root,if=none,format=raw,file=root.img"),
                    *("-drive", f"id=payload,if=none,format=raw,file={work}/payload.img"),
                    *("-device", "nvme,serial=pmud"),
                    *("-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=payload"),
                    *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
                    *("-chardev", f"socket,id=monitor,fd={their_monitor.fileno()}"),
                    *("-mon", "monitor"),
                    *("-serial", "stdio", "-serial", "chardev:agent"),
                ],
                cwd=image,
                pass_fds=[theirs.fileno(), their_monitor.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )

    def _receive(self, what: str) -> str:
        try:
            while b"\0" not in self._received:
                more = self._port.recv(65536)
                if not more:
                    raise EOFError("QEMU ended")
                self._received += more
        except (OSError, EOFError) as cause:
            self._broken = True
            console = self._console.read_text(errors="replace")[-4000:]
            raise AssertionError(f"no answer to {what}: {cause}\nConsole:\n{console}") from None
        field, self._received = self._received.split(b"\0", 1)
        return field.decode(errors="replace")

    def await_boot(self) -> None:
        assert self._receive("booting").endswith("booted")
        state = self.attempt("systemctl is-system-running --wait").stdout
        assert state == "running", self.run("systemctl --failed")
        self.run("mount -o ro /dev/nvme0n2 /media")

    def attempt(self, command: str) -> Result:
        """Runs a command in root's bash, under -e and pipefail, whatever its exit status."""
        assert not self._broken, "the guest stopped answering in an earlier test"
        self._port.sendall(command.encode() + b"\0")
        status, stdout, stderr = (self._receive(repr(command)) for _ in range(3))
        return Result(command, int(status), stdout, stderr)

    def run(self, command: str) -> str:
        """Its output, without the last line's end."""
        result = self.attempt(command)
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def reboot(self) -> None:
        # Delayed, so that the agent lives to answer.
        self.run("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 reboot")
        self.await_boot()

    def suspend(self) -> None:
        """To RAM and back. An alarm of the guest's own might ring before it is asleep."""
        told = bytearray()

        def is_asleep() -> bool:
            self._monitor.sendall(b"info status\n")
            told.extend(self._monitor.recv(65536))
            return b"suspended" in told

        self._port.sendall(b"echo mem >/sys/power/state\0")
        wait_until(is_asleep, "the guest is asleep")
        self._monitor.sendall(b"system_wakeup\n")
        status, _, stderr = (self._receive("suspending") for _ in range(3))
        assert status == "0", stderr

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._port.close()
        self._monitor.close()
        self._work.cleanup()
