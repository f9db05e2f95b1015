"""A fleet answers as its hosts' stores do together, on every kind of server."""

import gzip
import json
import shlex
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator

import pytest

from fleet import PASSWORD, Fleet, Server, new_fleet
from harness import PATIENCE, PMUCTL, ask, pmuctl, refusal, run, succeed
from hosts import HOSTS, ODD, PROGRAM, start_time, write_host
from proxy import Relay, deliver, proxy_to
from stores import CPU, CYCLES, clock, sample, window, write
from web import serve

START = start_time(time.time())
MIDDLE = f"@{START + 1800}"


@pytest.fixture(scope="module")
def stores(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """With the labels that a push gives them."""
    folder = tmp_path_factory.mktemp("hosts")
    for number in range(len(HOSTS)):
        write_host(folder, number, START, labelled=True)
    return folder


def push(fleet: Fleet, store: Path, *flags: object) -> None:
    pmuctl(store, "push", "--fleet", fleet.url, "--state", fleet.folder / "state", *flags)


def push_all(fleet: Fleet, stores: Path, *flags: object) -> None:
    def push_host(number: int) -> None:
        labels = (f"--label={label}" for label in HOSTS[number][1])
        push(fleet, stores / f"{number}.db", *labels, *flags)

    with ThreadPoolExecutor() as pool:
        list(pool.map(push_host, range(len(HOSTS))))


@pytest.fixture(scope="module")
def filled(
    any_servers: list[Server], stores: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Fleet]:
    """Everything has been sent twice, and nothing merged."""
    with new_fleet(any_servers, tmp_path_factory.mktemp("fleet")) as made:
        made.stop_merges()
        push_all(made, stores)
        push_all(made, stores, "--resend")
        assert made.number("SELECT count() FROM counts") == 2 * made.number(
            "SELECT count() FROM counts FINAL"
        )
        yield made


def on_fleet(fleet: Fleet, *arguments: object) -> Any:
    return succeed(PMUCTL, *arguments, "--fleet", fleet.url)


def ask_fleet(fleet: Fleet, *arguments: object) -> Any:
    return json.loads(on_fleet(fleet, "--json", *arguments).stdout)


def comparable(answer: str) -> Any:
    """Integers stay exact. Seconds are floating-point sums, which depend on their order."""
    return json.loads(answer, parse_float=lambda text: pytest.approx(float(text), rel=1e-5))


def check_same(fleet: Fleet, stores: Path, *arguments: object) -> Any:
    local = comparable(pmuctl(stores, "--json", *arguments).stdout)
    remote = ask_fleet(fleet, *arguments)
    assert remote.keys() == local.keys()
    for key in local.keys() - {"warnings"}:
        assert remote[key] == local[key], key
    return remote


QUESTIONS = [
    "query",
    "query --symbol parse",
    f"query --symbol malloc --since {MIDDLE} --unit api",
    "query --symbol json::parse --host 'web-*' --mode user",
    "query --symbol 'Vec::operator[]' --host web-2",
    "query --symbol 'pars*' --binary api --label zone=a",
    "query --symbol libc.so.6+0x2000 --tree",
    "query --binary libc.so.6 --by unit,comm,uid",
    "query --by host,time",
    "query --by label=zone,binary --cgroup /system.slice",
    "query --by event,mode",
    "query --by build",
    "query --by line",
    "query --event ibs_op",
    f"query --symbol {shlex.quote(ODD)} --comm {shlex.quote(ODD)} --host \"db'1\"",
    "branches",
    "branches --symbol parse --by address",
    "branches --by host,time --unit cron --precise",
    "memory",
    "memory --symbol malloc --by level,data --label zone=b",
    f"diff --split {MIDDLE}",
    f"diff --split {MIDDLE} --symbol parse",
    "diff --label role=db --base-label role=web",
    "diff --build bb22 --base-build aa11",
    "changes",
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_answers_equal_those_of_the_stores(filled: Fleet, stores: Path, question: str) -> None:
    answer = check_same(filled, stores, *shlex.split(question))
    assert question == "changes" or answer.get("rows") or answer["tree"]


def test_screens_and_exports_are_the_same(filled: Fleet, stores: Path) -> None:
    for words in (
        ["query", "--symbol", "parse", "--no-legend"],
        ["export", "--format", "folded"],
        ["export", "--format", "folded", "--symbol", "malloc", "--label", "role=web"],
        ["export", "--format", "llvm-profgen", "--binary", PROGRAM],
        ["export", "--format", "autofdo", "--binary", PROGRAM, "--records", "samples"],
        ["annotate", "--symbol", "main", "--no-legend"],
    ):
        local, remote = pmuctl(stores, *words).stdout, on_fleet(filled, *words).stdout
        # Folded stacks come in no particular order.
        assert sorted(remote.splitlines()) == sorted(local.splitlines()) != []


def test_pprof_names_the_hosts(filled: Fleet, tmp_path: Path) -> None:
    on_fleet(filled, "export", "--format", "pprof", "-o", tmp_path / "out")
    profile = gzip.decompress((tmp_path / "out").read_bytes())
    assert all(name.encode() in profile for name, *_ in HOSTS)


def test_hosts_add_up_by_cpu_time(filled: Fleet) -> None:
    answer = ask_fleet(filled, "query", "--by", "host")
    rates = {name: rate for name, _, _, rate, _ in HOSTS}
    assert answer["weight_unit"] == "nanoseconds"
    assert {row["host"]: row["weight"] for row in answer["rows"]} == {
        row["host"]: row["samples"] * 10**9 // rates[row["host"]] for row in answer["rows"]
    }
    assert len(answer["rows"]) == len(HOSTS)


def test_empty_answers_explain_themselves(filled: Fleet) -> None:
    for flags, cause in [
        ("--symbol prase", "nothing matches --symbol prase (nearest: parse"),
        ("--unit nginx", "nothing matches --unit nginx. The fleet holds"),
        ("--host nobody", "nothing matches --host nobody"),
        ("--until 2020-01-01", "nothing was recorded in that range"),
    ]:
        assert cause in on_fleet(filled, "query", *flags.split()).stderr


def test_status_lists_quiet_hosts(fleet: Fleet, tmp_path: Path) -> None:
    assert "No host has sent" in on_fleet(fleet, "status").stderr
    assert "the fleet is empty" in on_fleet(fleet, "query").stderr
    for name, age in ("alive", 60), ("gone\x1b[1m", 9000):
        start = int(time.time() - age) // 10 * 10**7
        block = window(0, clock(sample("main", 1)), hostname=name, start=start, end=start + 10**7)
        push(fleet, write(tmp_path / f"{age}.db", block), "--label=role=web")
    status = ask_fleet(fleet, "status")
    assert [(host["host"][:4], host["quiet"], host["labels"]) for host in status["hosts"]] == [
        ("gone", True, ["role=web"]), ("aliv", False, ["role=web"]),
    ]
    text = on_fleet(fleet, "status").stdout
    assert "2 hosts, 1 quiet" in text and "quiet for 2h" in text and "\x1b" not in text
    assert ask_fleet(fleet, "status", "--quiet-after", "3h")["quiet"] == 0


def test_the_browser_reads_a_fleet(filled: Fleet, stores: Path) -> None:
    with serve(filled.url) as server:
        assert len(server.ask("status")["hosts"]) == len(HOSTS)
        remote = server.ask("flame", ("label", "role=web"))
        server.ask("query", ("fleet", "http://127.0.0.1:1"), status=400)
    with serve(stores) as server:
        local = server.ask("flame", ("label", "role=web"))
    assert sorted(map(str, remote["frames"])) == sorted(map(str, local["frames"])) != []


def test_what_a_fleet_lacks_is_refused(filled: Fleet) -> None:
    for words, cause in [
        ("query --pid 1", "has no pids"),
        ("memory --by cacheline", "has no pids"),
        ("export --format store -o /nonexistent/slice.db", "one store"),
        ("query --store x.db", "--fleet does not go with --store"),
        ("sql 'select 1'", "--fleet does not apply"),
    ]:
        assert cause in refusal(run(PMUCTL, *shlex.split(words), "--fleet", filled.url))


def kill_in_mid_send(fleet: Fleet, store: Path, *flags: str) -> None:
    """A shard dies under one insert, and the pusher when half of the next try has arrived."""
    failed, restarted, halfway, killed = (threading.Event() for _ in range(4))

    def lose_shard(relay: Relay, body: bytes) -> None:
        fleet.servers[1].kill()
        status, answer = relay.forward(body)
        failed.set()
        restarted.wait(PATIENCE)
        relay.answer(status, answer)

    def lose_pusher(relay: Relay, body: bytes) -> None:
        relay.forward_half(body)
        halfway.set()
        killed.wait(PATIENCE)

    with proxy_to(fleet) as proxy:
        proxy.faults = [lose_shard, deliver, lose_pusher]
        words = "push", "--store", store, "--state", fleet.folder / "state", "--retry-for", "1h"
        with subprocess.Popen([PMUCTL, *map(str, words), "--fleet", proxy.url, *flags]) as pusher:
            try:
                assert failed.wait(PATIENCE)
                # A server ends with the thread that started it.
                fleet.servers[1].start()
                restarted.set()
                assert halfway.wait(PATIENCE)
            finally:
                pusher.kill()
                killed.set()


def test_kills_change_nothing_and_a_shard_that_is_down_is_an_error(
    sharded_fleet: Fleet, stores: Path
) -> None:
    sharded_fleet.stop_merges()
    kill_in_mid_send(sharded_fleet, stores / "0.db", *(f"--label={text}" for text in HOSTS[0][1]))
    push_all(sharded_fleet, stores)
    assert all(sharded_fleet.number("SELECT count() FROM counts_local", i) > 0 for i in (0, 1))
    sharded_fleet.servers[1].kill()
    for verb in "query", "status":
        assert "shard" in refusal(run(PMUCTL, verb, "--fleet", sharded_fleet.url))
    sharded_fleet.servers[1].start()
    for merged in False, True:
        if merged:
            sharded_fleet.merge()
        for question in "query --symbol parse", "branches --by address", "memory --by level":
            check_same(sharded_fleet, stores, *question.split())


def test_an_answer_that_breaks_off_is_an_error(fleet: Fleet, stores: Path) -> None:
    """A server that has sent its status can only append an exception to the rows, or hang up."""
    exception = b"Code: 159. DB::Exception: Timeout exceeded: elapsed 60 s\n"

    def append(relay: Relay, body: bytes) -> None:
        relay.answer(200, relay.forward(body)[1] + exception)

    def interrupt(relay: Relay, body: bytes) -> None:
        relay.answer(200, relay.forward(body)[1][:-5] + b"\r\n__exception__\r\n" + exception)

    def hang_up(relay: Relay, body: bytes) -> None:
        rows = relay.forward(body)[1]
        relay.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        relay.wfile.write(b"%x\r\n%s\r\n" % (len(rows), rows))

    push(fleet, stores / "0.db")
    with proxy_to(fleet) as proxy:
        proxy.trigger = "e_stack"
        for fault, cause in (append, "Timeout"), (interrupt, "Timeout"), (hang_up, "No answer"):
            proxy.faults = [fault]
            assert cause in refusal(run(PMUCTL, "query", "--fleet", proxy.url))


def test_days_that_have_begun_to_expire_are_left_out(fleet: Fleet, tmp_path: Path) -> None:
    starts = [(START - days * 86400) * 10**6 for days in (9, 0)]
    push(fleet, write(tmp_path / "old.db", *(
        window(0, clock(sample("main", 1)), start=start, end=start + 10**7) for start in starts
    )))
    assert ask_fleet(fleet, "query")["samples"] == 2
    fleet.sql("INSERT INTO fleet SELECT revision + 1, version, id, 5 FROM fleet")
    assert ask_fleet(fleet, "query")["samples"] == 1


def test_readers_and_their_credentials(fleet: Fleet, stores: Path) -> None:
    push(fleet, stores / "0.db")
    saved = fleet.folder / "saved"
    saved.write_bytes(f"\ufeffreader:{PASSWORD}\r\n\r\n".encode())
    assert ask_fleet(fleet, "query", "--symbol", "parse", "--credentials", saved)["samples"] > 0
    for url, flags, cause in [
        (fleet.url, ["--credentials", fleet.credentials("reader", "secret")], "--credentials"),
        (fleet.url, ["--credentials", fleet.credentials("strict")], "may change settings"),
        (fleet.url.replace("//", "//reader:secret@"), [], "must not hold credentials"),
        (fleet.url + "&password=secret", [], "must not hold credentials"),
        (fleet.url + ";DROP", [], "?database=NAME"),
        (fleet.url + "x", [], "--init"),
    ]:
        line = refusal(run(PMUCTL, "query", "--fleet", url, *flags))
        assert cause in line and "secret" not in line


def test_names_that_are_lost_or_forged_are_never_shown(fleet: Fleet, stores: Path) -> None:
    push(fleet, stores / "0.db")
    before = ask_fleet(fleet, "query")
    columns = "kind, object, 'forged', start, file, size"
    fleet.sql(f"INSERT INTO functions SELECT day, id, {columns} FROM functions")
    assert ask_fleet(fleet, "query") == before
    fleet.sql("TRUNCATE TABLE stacks")
    after = ask_fleet(fleet, "query")
    assert [(row["symbol"], row["self"]) for row in after["rows"]] == [
        ("[missing]", before["samples"])
    ]
    assert any("--resend" in warning for warning in after["warnings"])


def test_sums_do_not_wrap_around(fleet: Fleet, tmp_path: Path) -> None:
    """Six blocks of 2^62 cycles, and of 2^62 nanoseconds."""
    for name in "ab":
        event = clock(sample(f"main {name}", 1, weight=2**62), name="cycles", stream=CPU,
                      unit=CYCLES, busy_usec=2**62 // 1000)
        starts = [(START + 300 * index) * 10**6 for index in range(6)]
        push(fleet, write(tmp_path / f"{name}.db", *(
            window(0, event, hostname=name, start=start, end=start + 10**7) for start in starts
        )))
    answer = ask_fleet(fleet, "query", "--symbol", "a")
    assert answer["cpu_seconds"] == pytest.approx(6 * 2**62 / 1e9)
    assert answer["weight"] == pytest.approx(answer["scope_weight"] / 2)
    assert answer["weight"] == ask(tmp_path, "query", "--symbol", "a")["weight"]
