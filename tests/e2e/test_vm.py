"""The package under a real systemd, on Debian 12's own kernel. All tests share one guest."""

import re
import shutil
from pathlib import Path
from typing import Callable, Iterator

import pytest

from guest import Guest, image, obstacle
from harness import SOURCE, refusal, succeed, wait_until
from live import CAP_SYS_ADMIN
from machine import DROP_IN, MEMBER, OUTSIDER, STORE, Machine
from package import field

pytestmark = pytest.mark.vm

DAY = 86400
CPU1 = "/sys/devices/system/cpu/cpu1/online"

Configure = Callable[[str], None]


def make_payload(package: Path, folder: Path) -> None:
    """The package, a later version of it, and the programs to profile."""

    def compile_split(name: str, *flags: str) -> None:
        succeed("cc", "-O2", *flags, "-o", folder / name, SOURCE / "tests/programs/split.c")

    compile_split("split")
    # Each place has a build of its own, which no cached table can name.
    for place in ("home", "tmp", "root", "mount", "secret"):
        compile_split(f"split-{place}", f"-Dsixty=in_{place}", *["-static"] * (place == "root"))

    shutil.copy(SOURCE / "tests/vm/fleet-stand-in.py", folder)
    shutil.copy(package, folder / "pmud.deb")
    tree = folder / "tree"
    succeed("dpkg-deb", "--raw-extract", package, tree)
    succeed("sed", "-i", "/^Version:/s/$/+later/", tree / "DEBIAN/control")
    succeed("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, folder / "later.deb")
    shutil.rmtree(tree)
    succeed("chmod", "-R", "a+rX", folder)


@pytest.fixture(scope="module")
def booted(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Machine]:
    if reason := obstacle():
        pytest.skip(reason)
    package = request.getfixturevalue("package")
    payload = tmp_path_factory.mktemp("payload")
    make_payload(package, payload)
    guest = Guest(image(field(package, "Depends")), payload)
    try:
        guest.await_boot()
        yield Machine(guest)
    finally:
        guest.close()


@pytest.fixture
def machine(booted: Machine) -> Iterator[Machine]:
    """The guest with the package installed. If the test fails, its report has the journal."""
    if booted.attempt("test -e /usr/bin/pmud").returncode != 0:
        booted.install()
    yield booted
    print(booted.run("journalctl --quiet --unit pmud --lines 20"))
    booted.run("test ! -e /usr/bin/pmud || systemctl start pmud")


@pytest.fixture
def configure(machine: Machine) -> Iterator[Configure]:
    """Puts a drop-in in force, for one test."""

    def apply(text: str) -> None:
        machine.write_configuration(text)
        machine.reload()

    yield apply
    machine.run(f"rm -f {DROP_IN}")
    machine.reload()


@pytest.fixture
def history(machine: Machine) -> dict[str, int]:
    """The samples of each load so far, of which there is at least one."""
    if not machine.history():
        machine.load()
    return machine.settle()


def check_kept(machine: Machine, history: dict[str, int]) -> None:
    now = machine.history()
    assert history and {unit: now.get(unit) for unit in history} == history


# ---- Starting ----


def test_installing_enables_and_starts_the_service(machine: Machine) -> None:
    assert re.fullmatch(r"6\.1\.0-\d+-cloud-amd64", machine.run("uname -r"))
    assert machine.run("cat /proc/sys/kernel/perf_event_paranoid") == "3"
    assert machine.property("UnitFileState") == "enabled"
    assert machine.property("SubState") == "running"
    assert machine.property("StatusText") == "Sampling cpu-clock at 49 Hz"
    assert machine.run(f"stat -c %U /proc/{machine.property('MainPID')}") == "pmud"


def test_it_logs_to_the_journal_and_warns_of_nothing(machine: Machine) -> None:
    started = f"Sampling cpu-clock at 49 Hz into {STORE}"
    wait_until(lambda: started in machine.journal("PRIORITY=6"), "the start is in the journal")
    assert machine.journal("--priority=warning") == ""


def test_the_daemon_gives_up_cap_sys_admin(machine: Machine) -> None:
    # cat fails if a thread ends meanwhile, and still prints the others.
    threads = machine.attempt(f"cat /proc/{machine.property('MainPID')}/task/*/status").stdout
    masks = re.findall(r"^Cap(?:Prm|Eff|Amb):\s*(\w+)", threads, re.MULTILINE)
    assert masks and not any(int(mask, 16) >> CAP_SYS_ADMIN & 1 for mask in masks)


def test_the_programs_that_watch_execs_and_moves_are_attached(machine: Machine) -> None:
    # grep fails if a descriptor is closed meanwhile, and still lists the others.
    links = machine.attempt(f"grep -l raw_tracepoint /proc/{machine.property('MainPID')}/fdinfo/*")
    assert len(links.stdout.split()) == 2, links


def test_systemd_rates_the_unit_at_most_2(machine: Machine) -> None:
    verdict = machine.run("systemd-analyze security pmud | tail -n 1")
    assert float(re.findall(r"pmud\.service: (\d+\.\d)", verdict)[0]) <= 2.0


# ---- Asking ----


def test_a_member_of_the_group_asks_about_a_unit(machine: Machine) -> None:
    other = machine.load("/media/split-secret 1")
    unit = machine.check_sampling(f"--uid={OUTSIDER}")
    assert machine.ask("status")["running"]
    assert "in_secret" in machine.functions(other.removesuffix(".service"))
    assert "in_secret" not in machine.functions(unit)
    screen = machine.pmuctl("query", "--since", "1h", "--symbol", "sixty").stdout
    assert unit in screen and "inner" in screen


def test_kernel_functions_have_names(machine: Machine) -> None:
    unit = machine.load("dd if=/dev/zero of=/dev/null bs=1 count=500000")
    machine.settle()
    assert machine.ask("query", "--unit", unit, "--symbol", "do_syscall_64")["samples"] > 0


def test_python_functions_have_names(machine: Machine) -> None:
    unit = machine.load("python3 -c 'def adds(): sum(range(3 * 10**7))\nadds()'")
    machine.settle()
    assert machine.functions(unit)["adds"]["total"] >= 4


def test_anyone_else_is_refused(machine: Machine) -> None:
    for verb in ("status", "query"):
        assert "usermod -aG pmud" in refusal(machine.pmuctl(verb, user=OUTSIDER))


def test_a_member_asks_while_it_is_disabled_and_it_can_be_enabled(machine: Machine) -> None:
    unit = machine.load()
    machine.run("systemctl disable --now pmud")
    assert machine.property("Result") == "success"
    assert not machine.ask("status")["running"]
    machine.check_profile(unit)
    assert "usermod -aG pmud" in refusal(machine.pmuctl("query", user=OUTSIDER))

    # Ready means sampling: a load that starts at once is seen.
    machine.run("systemctl enable --now pmud")
    machine.check_sampling()


# ---- Names, through the unit's sandbox ----


@pytest.mark.parametrize("place, folder", [("home", f"/home/{OUTSIDER}"), ("tmp", "/tmp")])
def test_private_programs_have_names(machine: Machine, place: str, folder: str) -> None:
    machine.run(f"chmod 700 /home/{OUTSIDER}")
    machine.run(f"install -o {OUTSIDER} -m 700 /media/split-{place} {folder}/private")
    unit = machine.load(f"{folder}/private 1", f"--uid={OUTSIDER}")
    machine.settle()
    machine.check_profile(unit, f"in_{place}")


def test_a_program_in_a_root_of_its_own_has_names(machine: Machine) -> None:
    # The file is in no other mount namespace, and the host has another under its path.
    script = (
        "mount -t tmpfs none /mnt; cd /mnt; mkdir media old; cp /media/split-root media/split;"
        " pivot_root . old; exec /media/split 2"
    )
    unit = machine.load(f"unshare --mount --pid --fork sh -ec '{script}'")
    machine.settle()
    machine.check_profile(unit, "in_root")


def test_a_profiled_file_system_can_be_unmounted(machine: Machine) -> None:
    machine.run("mount -t tmpfs none /srv; cp /media/split-mount /srv")
    unit = machine.load("/srv/split-mount 1")
    machine.settle()
    machine.check_profile(unit, "in_mount")
    machine.run("umount /srv")
    assert " /srv " not in machine.run(f"cat /proc/{machine.property('MainPID')}/mountinfo")


# ---- Reloading ----


def test_a_reload_takes_a_good_file_and_refuses_a_bad_one(
    machine: Machine, configure: Configure
) -> None:
    pid = machine.property("MainPID")
    configure("[Sampling]\nFrequency=97\n")
    wait_until(lambda: "97 Hz" in machine.property("StatusText"), "systemd shows the new rate")

    machine.write_configuration("[Sampling]\nFrequency=often\n")
    assert machine.attempt("systemctl reload pmud").returncode != 0
    wait_until(lambda: f"{DROP_IN}:2" in machine.journal(), "the journal names the bad line")
    answer = machine.ask("query", "--unit", machine.check_sampling(), "--limit", 1)
    assert answer["samples"] / answer["cpu_seconds"] == pytest.approx(97, rel=0.01)
    assert machine.property("MainPID") == pid


def test_an_excluded_unit_is_only_counted(machine: Machine, configure: Configure) -> None:
    configure("[Exclude]\nUnit=secret.service\n")
    machine.run("systemd-run --quiet --wait --unit secret /media/split-secret 1")
    machine.check_sampling()
    rows = machine.ask("query", "--unit", "secret")["rows"]
    assert [row["symbol"] for row in rows] == ["[excluded]"]


# ---- Pushing ----


@pytest.mark.usefixtures("history")
def test_the_push_service_sends_with_its_credential(machine: Machine) -> None:
    assert machine.attempt("systemctl is-enabled pmud-push.timer").stdout.strip() == "disabled"
    machine.run("systemd-run --quiet --unit stand-in --property StandardOutput=file:/run/asked"
                " python3 /media/fleet-stand-in.py")
    machine.write_configuration("[Fleet]\nURL=http://127.0.0.1:8123\n")
    try:
        # A daemon that runs would keep its open five minutes back.
        machine.run("systemctl stop pmud; systemctl start pmud-push")
        assert "counts anonymous" in machine.run("cat /run/asked").splitlines()
        machine.run("mkdir -m 700 -p /etc/credstore; echo host:word >/etc/credstore/pmud.fleet")
        machine.run("systemctl start pmud-push")
        assert machine.run("tail -n 1 /run/asked") == "select aG9zdDp3b3Jk"
    finally:
        print(machine.run("journalctl --quiet --unit pmud-push --unit stand-in"))
        machine.run(f"rm -rf {DROP_IN} /etc/credstore; systemctl stop stand-in")


# ---- CPUs ----


@pytest.fixture
def cpu1_online_afterwards(machine: Machine) -> Iterator[None]:
    yield
    machine.run(f"echo 1 >{CPU1}")


def switch_cpu1(machine: Machine, *states: int) -> None:
    """Returns once the daemon has noticed, by itself."""
    notice = "A CPU went or came"
    before = machine.journal().count(notice)
    machine.run("; ".join(f"echo {state} >{CPU1}" for state in states))
    wait_until(lambda: machine.journal().count(notice) > before, "pmud sees that CPUs changed")


def check_cpu1_is_sampled(machine: Machine) -> None:
    unit = machine.check_sampling("--property=CPUAffinity=1")
    assert unit in machine.history("--cpu", 1)


@pytest.mark.usefixtures("cpu1_online_afterwards")
def test_a_cpu_goes_and_returns(machine: Machine) -> None:
    pid = machine.property("MainPID")
    switch_cpu1(machine, 0)
    machine.check_sampling()
    switch_cpu1(machine, 1)
    check_cpu1_is_sampled(machine)

    # The same CPUs are online before and after, but this one's event is dead.
    switch_cpu1(machine, 0, 1)
    check_cpu1_is_sampled(machine)
    assert machine.property("MainPID") == pid


@pytest.mark.usefixtures("cpu1_online_afterwards")
def test_a_cpu_is_offline_at_the_start(machine: Machine) -> None:
    machine.run(f"echo 0 >{CPU1}; systemctl restart pmud")
    machine.check_sampling()
    switch_cpu1(machine, 1)
    check_cpu1_is_sampled(machine)


# ---- The wall clock ----


def test_clock_steps_of_a_day_overwrite_and_expire_nothing(
    machine: Machine, configure: Configure
) -> None:
    # By a clock that is a day ahead, all history is too old.
    configure("[Store]\nMaxAge=12h\nDetailAge=6h\n")
    pid = machine.property("MainPID")
    start = int(machine.run("echo $EPOCHSECONDS"))
    machine.load()
    history = machine.settle()

    # The step back lands on the very seconds that hold that load.
    for now in (start + DAY, start):
        machine.run(f"date --set @{now}")
        unit = machine.load()
        earlier, history = history, machine.settle()
        assert earlier and earlier.items() < history.items()
        around_now = machine.history("--since", f"@{now - 60}", "--until", f"@{now + 3600}")
        assert around_now.get(unit) == history[unit], "the load is stored under another time"
    assert machine.property("MainPID") == pid


# ---- Restarts ----


def test_the_watchdog_restarts_a_daemon_that_hangs(
    machine: Machine, history: dict[str, int], request: pytest.FixtureRequest
) -> None:
    def restarted() -> bool:
        return machine.property("NRestarts") == "1" and machine.property("SubState") == "running"

    assert machine.property("WatchdogUSec") == "3min"
    folder = "/run/systemd/system/pmud.service.d"
    request.addfinalizer(lambda: machine.run(f"rm -r {folder}; systemctl daemon-reload"))
    machine.run(f"mkdir {folder}; printf '[Service]\\nWatchdogSec=15s\\n' >{folder}/short.conf")
    machine.run("systemctl daemon-reload; systemctl restart pmud")
    fed = machine.property("WatchdogTimestampMonotonic")
    wait_until(lambda: machine.property("WatchdogTimestampMonotonic") != fed, "it feeds the dog")
    assert machine.property("NRestarts") == "0"

    # The next run is under the usual limit again.
    machine.run(f"rm {folder}/short.conf; systemctl daemon-reload")
    machine.run("systemctl kill --kill-who=main --signal=STOP pmud")
    wait_until(restarted, "systemd has restarted pmud")
    assert "result 'watchdog'" in machine.run("journalctl --unit pmud --lines 30")
    machine.check_sampling()
    check_kept(machine, history)


def test_a_reboot_loses_nothing(machine: Machine, history: dict[str, int]) -> None:
    boot = machine.run("cat /proc/sys/kernel/random/boot_id")
    last = machine.load()
    machine.guest.reboot()
    assert machine.run("cat /proc/sys/kernel/random/boot_id") != boot
    assert machine.property("SubState") == "running"
    machine.check_profile(last)
    machine.check_sampling()
    check_kept(machine, history)


# ---- The package's life ----


def test_an_upgrade_restarts_it_and_keeps_data_and_settings(
    machine: Machine, history: dict[str, int]
) -> None:
    pid = machine.property("MainPID")
    machine.run("echo '# edited' >>/etc/pmud/pmud.conf")
    machine.install("later.deb")
    assert machine.run("dpkg-query --show pmud").endswith("+later")
    assert machine.property("MainPID") not in (pid, "0")
    assert machine.run("tail -n 1 /etc/pmud/pmud.conf") == "# edited"
    machine.check_sampling()
    check_kept(machine, history)


def test_removal_keeps_the_data(machine: Machine, history: dict[str, int]) -> None:
    machine.run("dpkg --remove pmud")
    assert machine.property("ActiveState") == "inactive"
    machine.run(f"test ! -e /usr/bin/pmud -a -s {STORE} -a -s /etc/pmud/pmud.conf")
    machine.install()
    assert machine.property("SubState") == "running"
    check_kept(machine, history)


def test_a_purge_deletes_the_data_and_keeps_the_account(machine: Machine) -> None:
    machine.run("dpkg --purge pmud")
    assert machine.run("find /etc /var/lib /var/cache -name 'pmud*'") == ""
    assert "pmud" in machine.run(f"id --groups --name {MEMBER}").split()


# ---- Sleep ----


# Last, and not in every run: an emulated guest that has slept is slow, and hung at its next boot.
@pytest.mark.long
def test_sampling_resumes_on_every_cpu_after_a_suspend(machine: Machine) -> None:
    pid = machine.property("MainPID")
    before = machine.journal().count("A CPU went or came")
    machine.guest.suspend()
    assert "Waking up from system sleep state S3" in machine.run("dmesg")
    wait_until(lambda: machine.journal().count("A CPU went or came") > before, "pmud notices")
    check_cpu1_is_sampled(machine)
    assert machine.property("MainPID") == pid
