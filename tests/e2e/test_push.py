"""pmuctl push against real servers, and through a proxy that fails as networks do."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Iterator

import pytest

from fleet import PASSWORD, Fleet
from harness import BUILD, PATIENCE, PMUCTL, SOURCE, ask, pmuctl, refusal, run, succeed, wait_until
from live import AS_NOBODY, Daemon, privileged
from proxy import Relay, deliver, fail_late, proxy_to
from stores import EPOCH, IMPORT, Json, clock, sample, window, write

SIMULATE = BUILD / "tests/unit/store/simulate-host"
DAY = 86400
MIDNIGHT = (int(time.time()) // DAY - 3) * DAY
RUN = "ab" * 16
ENTRIES = ["functions", "objects", "frames", "stacks", "tasks", "events", "hosts"]


def windows(first: int, count: int, stack: str = "main work", **fields: Any) -> list[Json]:
    """One sample each. Thirty make a period, counted from MIDNIGHT."""
    first += (MIDNIGHT - EPOCH) // 10
    return [window(first + i, clock(sample(stack, 1)), **fields) for i in range(count)]


def command(store: Path, url: str, *flags: object) -> list[str]:
    usual = ["--config", "/dev/null", "--state", store.parent / "state", "--store", store]
    return [str(word) for word in (PMUCTL, "push", *usual, "--fleet", url, *flags)]


def push(store: Path, url: str, *flags: object, **options: Any) -> Any:
    return json.loads(succeed(*command(store, url, "--json", *flags), **options).stdout)


def roll_up(store: Path, *flags: str) -> None:
    pmuctl(store, "vacuum", "--config", "/dev/null", *flags)


def samples(fleet: Fleet) -> int:
    """Also checks that the parts agree, and that every stack can be named."""
    sums = dict(fleet.rows(
        "SELECT part, sum(arraySum(samples.count) + arraySum(totals.count)) FROM counts FINAL"
        " WHERE part IN ('totals', 'samples', 'ends') GROUP BY part"
    ))
    assert len(set(sums.values())) <= 1 and len(sums) in (0, 3), sums
    for used, table in [
        ("SELECT DISTINCT day, arrayJoin(samples.stack) FROM counts WHERE part = 'samples'",
         "stacks"),
        ("SELECT DISTINCT day, arrayJoin(frames) FROM stacks", "frames"),
    ]:
        known = fleet.sql(f"SELECT day, id FROM {table}").splitlines()
        assert set(fleet.sql(used).splitlines()) <= set(known)
    return int(sums.get("totals", 0))


def moment(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


# ---- What is sent ----


def test_every_stream_arrives_once_and_entries_once_a_day(fleet: Fleet, store: Path) -> None:
    succeed(SIMULATE, store, "100min", "1min", 20, "16M", "17min")
    refused = push(store, fleet.url)
    assert refused["blocks"] == 0 and refused["too_old"]["since"].startswith("2024-10-0")
    assert "keeps nothing so old" in refused["warnings"][0]

    fleet.init("--keep", "3650d")
    fleet.stop_merges()
    first = push(store, fleet.url, "--resend")
    assert (first["blocks"], first["windows"], first["warnings"]) == (17, 83, [])
    assert samples(fleet) == sum(event["samples"] for event in ask(store, "status")["events"])
    assert fleet.number("SELECT uniqExact(part) FROM counts") == 8
    for table in ENTRIES:
        assert fleet.number(f"SELECT count() - uniqExact(id) FROM {table}") == 0

    again = push(store, fleet.url)
    assert (again["blocks"], again["bytes"], again["since"]) == (0, 0, None) and again["resumed"]


def test_a_period_that_grows_replaces_itself(sharded_fleet: Fleet, store: Path) -> None:
    fleet = sharded_fleet
    fleet.stop_merges()
    with proxy_to(fleet) as proxy:
        push(write(store, *windows(0, 40)), proxy.url)
        assert proxy.inserts == [*ENTRIES, "counts"]

        # The daemon starts again within the second period, and that is rolled up.
        proxy.inserts.clear()
        roll_up(write(store, *windows(45, 15), *windows(60, 5, "main rest")))
        grown = push(store, proxy.url, "--label", "role=web", "--label", "az=a b")
        assert (grown["blocks"], grown["windows"]) == (2, 30)
        assert proxy.inserts == ["functions", "frames", "stacks", "hosts", "counts"]
    assert samples(fleet) == 60 and fleet.number("SELECT count() FROM stacks") == 2
    assert fleet.rows(
        "SELECT windows, labels FROM (SELECT period, windows, host AS id FROM counts FINAL"
        " WHERE part = 'totals') ANY LEFT JOIN (SELECT id, labels FROM hosts) USING id"
        " ORDER BY period"
    ) == [["30", ""], ["25", r"az=a b\nrole=web"], ["5", r"az=a b\nrole=web"]]


def test_hosts_and_imports_have_blocks_of_their_own(fleet: Fleet, store: Path) -> None:
    write(store, *windows(0, 10), *windows(10, 5, hostname="renamed"))
    write(store, *windows(0, 35), kind=IMPORT)
    write(store, *windows(15, 5, hostname="renamed"))
    other = write(store.with_name("other.db"), *windows(0, 7))
    pmuctl(store, "import", other)
    first = push(store, fleet.url)
    assert first["blocks"] == 4 and "copied from another store" in first["warnings"][0]
    assert push(store, fleet.url)["warnings"] == []

    # Digests give the blocks the same ids as their windows did.
    roll_up(store)
    assert push(store, fleet.url, "--resend")["blocks"] == 4
    assert samples(fleet) == 55


@privileged
def test_a_running_daemon_keeps_its_open_period(fleet: Fleet, public: Path) -> None:
    """Pushed as the unit does it: by another user of the store's group, who can write nothing."""
    folder = public / "store"
    folder.mkdir(0o750)
    store = folder / "pmud.db"
    write(store, *windows(0, 30))
    read_only = f'mount --bind -o ro {folder} {folder} && exec "$@"'
    as_unit = ["unshare", "--mount", "sh", "-c", read_only, "sh", *AS_NOBODY[:-1],
               f"--groups={os.getgid()}", public / "pmuctl"]
    with Daemon(store, "--window", "200ms") as daemon:
        wait_until(lambda: moment(ask(store, "status")["until"]) > MIDNIGHT + DAY, "it commits")
        daemon.config.write_text(f"[Store]\nPath={store}\n[Fleet]\nURL={fleet.url}\n")
        environment = {**os.environ, "STATE_DIRECTORY": str(public / "state")}
        answer = json.loads(
            succeed(*as_unit, "push", "--json", "--config", daemon.config, env=environment).stdout
        )
        # Five minutes may end just now, and then nothing need wait.
        assert answer["waiting"] or moment(answer["until"]) > MIDNIGHT + DAY
        assert moment(answer["until"]) <= time.time() // 300 * 300 + 20
    last = push(store, fleet.url, "--state", public / "state")
    assert last["resumed"] and last["waiting"] is None
    assert samples(fleet) == sum(event["samples"] for event in ask(store, "status")["events"])


# ---- Never twice ----


def test_it_retries_whatever_becomes_of_an_insert(fleet: Fleet, store: Path) -> None:
    fleet.stop_merges()
    write(store, *windows(0, 60))
    with proxy_to(fleet) as proxy:
        proxy.faults = [fail_late]
        line = refusal(run(*command(store, proxy.url, "--retry-for", 0)))
        assert "Memory limit exceeded" in line and samples(fleet) == 0

        proxy.inserts.clear()
        proxy.faults = [Relay.forward_half, Relay.forward]
        assert push(store, proxy.url, "--retry-for", "1h")["blocks"] == 2
        assert proxy.inserts == [*ENTRIES, "counts", "counts", "counts"]
    assert fleet.number("SELECT count() FROM counts WHERE part = 'totals'") >= 4
    assert samples(fleet) == 60


def test_it_waits_out_an_outage(fleet: Fleet, store: Path) -> None:
    write(store, *windows(0, 60))
    server = fleet.servers[0]

    def crash(relay: Relay, body: bytes) -> None:
        relay.forward(body)
        server.kill()

    with proxy_to(fleet) as proxy:
        proxy.faults = [crash, lambda relay, _: relay.answer(503, b"<h1>Unavailable</h1>")]
        with subprocess.Popen(command(store, proxy.url, "--retry-for", f"{PATIENCE}s")) as pusher:
            wait_until(lambda: not proxy.faults, "it tries again")
            server.start()
        assert pusher.returncode == 0
    assert samples(fleet) == 60


def test_a_killed_push_goes_on_after_its_last_batch(fleet: Fleet, store: Path) -> None:
    fleet.stop_merges()
    write(store, *windows(0, 30), *windows(DAY // 10, 20), *windows(2 * DAY // 10, 10))
    arrived, killed = threading.Event(), threading.Event()

    def withhold_answer(relay: Relay, body: bytes) -> None:
        relay.forward(body)
        arrived.set()
        killed.wait(PATIENCE)

    with proxy_to(fleet) as proxy:
        proxy.faults = [deliver, withhold_answer]
        with subprocess.Popen(command(store, proxy.url)) as pusher:
            try:
                assert arrived.wait(PATIENCE)
                held = [path.resolve() for path in Path(f"/proc/{pusher.pid}/fd").iterdir()]
                assert store not in held
                assert "Another push" in refusal(run(*command(store, fleet.url)))
            finally:
                pusher.kill()
                killed.set()
    assert samples(fleet) == 50
    assert push(store, fleet.url)["windows"] == 30
    assert samples(fleet) == 60


def test_lost_state_only_costs_sending_again(fleet: Fleet, store: Path) -> None:
    fleet.stop_merges()
    assert "No earlier push" in succeed(*command(write(store, *windows(0, 45)), fleet.url)).stdout
    (state,) = (path for path in (store.parent / "state").iterdir() if path.suffix != ".lock")
    state.write_bytes(state.read_bytes().replace(b" 44\n", b" 99\n"))
    result = succeed(*command(store, fleet.url, "--label", "new=label"))
    assert result.stderr.count("it is damaged") == 1 and "Pushed 2 blocks" in result.stdout
    assert samples(fleet) == 45

    fleet.servers[0].sql(f"DROP DATABASE {fleet.database}")
    assert "push --init" in refusal(run(*command(store, fleet.url)))
    fleet.init()
    assert not push(store, fleet.url)["resumed"]
    assert samples(fleet) == 45


def test_a_restored_host_does_not_shorten_or_repeat_a_period(fleet: Fleet, store: Path) -> None:
    fleet.stop_merges()
    push(write(store, *windows(0, 60), run_id=RUN), fleet.url)
    for path in store.parent.glob("pmud.db*"):
        path.unlink()
    write(store, *windows(0, 42), run_id=RUN)
    roll_up(write(store, *windows(90, 10)))
    kept_state = push(store, fleet.url)
    assert kept_state["windows"] == 10 and "replaced, restored" in kept_state["warnings"][0]

    shutil.rmtree(store.parent / "state")
    assert push(store, fleet.url)["windows"] == 52
    assert samples(fleet) == 70
    fleet.merge()
    assert samples(fleet) == 70


# ---- Expiry ----


def test_it_says_once_that_samples_expired_unsent(fleet: Fleet, store: Path) -> None:
    push(write(store, *windows(0, 30)), fleet.url)
    write(store, *windows(30, 30))
    write(store, *windows(2 * DAY // 10, 30))
    roll_up(store, "--max-age", f"{int(time.time()) - MIDNIGHT - DAY}s")
    answer = push(store, fleet.url)
    assert moment(answer["expired_until"]) == MIDNIGHT + 2 * DAY
    assert "expired before they were pushed" in answer["warnings"][0]
    assert samples(fleet) == 60 and push(store, fleet.url)["warnings"] == []


def test_what_is_left_only_in_hours_or_in_part_is_not_sent(fleet: Fleet, store: Path) -> None:
    fleet.init("--keep", "3650d")
    succeed(SIMULATE, store, "150min", "1min", 60, "256K")
    answer = push(store, fleet.url)
    assert "no longer has them by five minutes" in answer["warnings"][0]
    assert answer["expired_until"] == answer["since"] and moment(answer["since"]) % 300 == 0
    assert answer["windows"] == 5 * answer["blocks"] > 0
    query = ("query", "--since", answer["since"], "--limit", 0)
    remote = json.loads(succeed(PMUCTL, "--json", *query, "--fleet", fleet.url).stdout)
    assert remote["samples"] == ask(store, *query)["samples"] > 0
    assert push(store, fleet.url)["warnings"] == []


def test_the_rest_of_a_period_that_began_to_expire_is_not_sent(fleet: Fleet, store: Path) -> None:
    write(store, *windows(0, 10), run_id=RUN)
    write(store, *windows(10, 50))
    push(store, fleet.url)
    # As when space is short: the hour is left, but not its digests or the first run's windows.
    roll_up(store)
    succeed("sqlite3", store, """PRAGMA foreign_keys = ON;
        DELETE FROM segments WHERE tier = 1 OR (tier = 0 AND first_serial = 1)""")
    assert push(store, fleet.url, "--resend")["windows"] == 30
    assert samples(fleet) == 60


# ---- Credentials and settings ----


def test_credentials_and_certificates(fleet: Fleet, store: Path, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    succeed(
        "openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "group:P-256",
        "-subj", "/CN=fleet", "-addext", "subjectAltName=IP:127.0.0.1",
        "-keyout", key, "-out", certificate,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    write(store, *windows(0, 5))
    credential = fleet.credentials("writer").rename(tmp_path / "pmud.fleet")
    environment = {**os.environ, "CREDENTIALS_DIRECTORY": str(credential.parent)}
    seen: list[str] = []

    def note_user(relay: Relay, body: bytes) -> None:
        seen.append(relay.headers["Authorization"])
        deliver(relay, body)

    with proxy_to(fleet, tls) as proxy:
        patient = command(store, proxy.url, "--retry-for", "1h")
        assert "Cannot trust" in refusal(run(*patient, env=environment))
        trusting = [*patient, "--ca-file", certificate]
        wrong = fleet.credentials("writer", "not the password")
        line = refusal(run(*trusting, "--credentials", wrong, env=environment))
        assert "--credentials" in line and "not the password" not in line
        reader = fleet.credentials("reader")
        variables = {"PMUD_CREDENTIALS": str(reader), "PMUD_CA_FILE": str(certificate)}
        assert "grants" in refusal(run(*patient, env={**environment, **variables}))

        proxy.faults = [note_user]
        result = succeed(*trusting, env=environment)
    assert seen == ["Basic d3JpdGVyOm9wZW46IHNlc2FtZQ=="] and samples(fleet) == 5
    noted = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert PASSWORD not in result.stdout + result.stderr and PASSWORD.encode() not in noted


def test_flags_override_the_configuration(fleet: Fleet, store: Path, tmp_path: Path) -> None:
    write(store, *windows(0, 5))
    config = tmp_path / "pmud.conf"
    config.write_text(
        f"\ufeff[Store]\r\nPath={store}\r\n[Fleet]\r\nurl = {fleet.url} \r\n"
        f"Labels=zone=eu role=db\r\nLabels=a=b='c\r\n"
        f"CredentialsFile={fleet.credentials('writer')}\r\n"
    )
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path / "deep/down")}
    environment.pop("STATE_DIRECTORY", None)
    succeed(PMUCTL, "push", "--config", config, "--label", "role=wéb", env=environment)
    assert fleet.sql("SELECT labels FROM hosts FORMAT TSVRaw") == "a=b='c\nrole=wéb\nzone=eu\n"
    assert any((tmp_path / "deep/down/pmud").iterdir())

    config.write_text(f"[Fleet]\nURL={fleet.url}\nLabels=a=1\nLabels=a=2\n")
    assert f"{config}:4: Labels:" in refusal(run(PMUCTL, "push", "--config", config))


@pytest.fixture
def nobody_listens() -> Iterator[str]:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def test_what_it_cannot_do_gets_one_line(store: Path, nobody_listens: str) -> None:
    assert str(store) in refusal(run(*command(store, nobody_listens, "--retry-for", "1h")))
    write(store, *windows(0, 1))
    assert "--fleet URL" in refusal(run(PMUCTL, "push", "--config", "/dev/null", "--store", store))
    line = refusal(run(*command(store, nobody_listens.replace("//", "//me:hunter2@"))))
    assert "--credentials" in line and "hunter2" not in line
    for flags, cause in [
        (["--retry-for", "100ms"], "No answer from the fleet"),
        (["--retry-for", "soon"], "--retry-for"),
        (["--label", "role"], "not a label"),
        (["--label", "role="], "not a label"),
        (["--label", "a b=c"], "not a label"),
        (["--label", "a=b\nc=d"], "control characters"),
        (["--label", "a=" + "x" * 257], "too long"),
        (["--label", "a=1", "--label", "a=2"], "two values"),
        ([f"--label=k{i}=v" for i in range(33)], "at most 32"),
        (["--store", str(store)], "--store"),
        (["--keep", "1d"], "needs --init"),
        (["--init"], "takes no --state"),
        (["--fleet", nobody_listens], "one --fleet"),
    ]:
        assert cause in refusal(run(*command(store, nobody_listens, *flags)))


def test_systemd_accepts_the_units(tmp_path: Path) -> None:
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    service = tmp_path / "pmud-push.service"
    built = (BUILD / "systemd" / service.name).read_text()
    service.write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={PMUCTL}", built))
    timer = shutil.copy(SOURCE / "systemd/pmud-push.timer", tmp_path)
    verdict = succeed("systemd-analyze", "verify", "--man=no", service, timer)
    assert "pmud-push" not in verdict.stderr
    succeed("systemd-analyze", "security", "--offline=true", "--threshold=20", service)
