"""Selecting and grouping hosts, and adding them up by CPU time."""

import gzip
from pathlib import Path
from typing import Any

import pytest

from harness import PMUCTL, ask, pmuctl, refusal, run
from stores import (
    CPU, CYCLES, EPOCH, IMPORT, NANOSECONDS, Json, clock, imported, sample, window, write,
)
from web import serve


def cycles(seconds: float, *samples: Json) -> Json:
    """The cpu stream of a machine with a PMU."""
    return clock(*samples, name="cycles", stream=CPU, unit=CYCLES, busy_usec=int(seconds * 1e6))


def groups(store: Path, by: str, *flags: str) -> dict[str | None, int]:
    rows = ask(store, "query", "--by", by, *flags)["rows"]
    return {row[by.partition("=")[0]]: row["samples"] for row in rows}


def weights(answer: Any) -> dict[str, int]:
    return {row["symbol"]: row["self_weight"] for row in answer["rows"]}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory: pytest.TempPathFactory) -> Path:
    hosts = [
        ("web-1", "role=web\nzone=a"), ("web-2", "role=web\nzone=b"),
        ("db-1", "role=db\nroles=x\nzone=a"), ("spare", ""),
    ]
    return write(tmp_path_factory.mktemp("labelled") / "pmud.db", *(
        window(0, clock(sample("main work", 1 << index)), hostname=name, labels=labels)
        for index, (name, labels) in enumerate(hosts)
    ))


@pytest.mark.parametrize("flags, samples", [
    ("--host WEB-1", 1), ("--host web-*", 3), ("--hostname *-1", 5),
    ("--host db-1 --host sp?re", 12),
    ("--label role=web", 3), ("--label role=web --label role=db", 7), ("--label role=", 8),
    ("--label role=web --label zone=a --label role=db", 5), ("--label role=w* --host *2", 2),
])
def test_selecting(labelled: Path, flags: str, samples: int) -> None:
    answer = ask(labelled, "query", *flags.split())
    assert (answer["samples"], answer["hosts"]) == (samples, samples.bit_count())


def test_grouping(labelled: Path) -> None:
    hosts = {"web-1": 1, "web-2": 2, "db-1": 4, "spare": 8}
    assert groups(labelled, "host") == groups(labelled, "hostname") == hosts
    assert groups(labelled, "label=role") == {"web": 3, "db": 4, None: 8}
    assert groups(labelled, "label", "--label", "zone=a") == {
        "role=web,zone=a": 1, "role=db,roles=x,zone=a": 4,
    }
    with serve(labelled) as server:
        tree = server.ask("flame", ("by", "label=zone"), ("label", "role=web"), ("host", "*1"))
    assert [frame["name"] for frame in tree["frames"] if frame["kind"] == "group"] == ["a"]


def test_empty_answers_and_mistakes_explain_themselves(labelled: Path, store: Path) -> None:
    write(store, window(0, clock(sample("main", 1))))
    assert "no host has labels" in pmuctl(store, "query", "--label", "role=web").stderr
    for flags, cause in [
        ("query --label role=x", "nothing matches --label role=x. "),
        ("memory --host x", "nothing matches --host x"),
        ("export --host db-1 --label role=web", "no host matches all"),
        ("diff --host web-* --base-host web-1", "apart from those of the other side"),
    ]:
        assert cause in pmuctl(labelled, *flags.split()).stderr
    for flags, cause in [
        ("query --label role", "KEY=VALUE"), ("query --label =web", "KEY=VALUE"),
        ("query --by label=", "label=role"), ("query --by label=a,label=b", "one label"),
        ("diff --base-host x", "needs --host"), ("diff --label a=1 --base-label b=2", "same key"),
    ]:
        assert cause in refusal(run(PMUCTL, "--store", labelled, *flags.split()))


@pytest.mark.parametrize("slow", [
    cycles(3, sample("main slow", 30, weight=10**9)),
    clock(sample("main slow", 30, weight=3 * 10**9), frequency=10),
], ids=["cycles", "cpu-clock"])
def test_hosts_add_up_by_cpu_time(store: Path, slow: Json) -> None:
    fast = cycles(1, sample("main fast", 1000, weight=5 * 10**9))
    write(store, window(0, fast, hostname="a", cpus=4), window(0, slow, hostname="b", cpus=8))
    answer = ask(store, "query")
    assert (answer["hosts"], answer["weight_unit"], answer["warnings"]) == (2, "nanoseconds", [])
    assert weights(answer) == {"slow": 3 * 10**9, "fast": 10**9, "main": 0}
    assert answer["cores"] == pytest.approx(0.4)
    assert sum(row["weight"] for row in ask(store, "query", "--by", "event")["rows"]) == 4 * 10**9
    assert ask(store, "query", "--host", "a")["weight_unit"] == "cycles"
    assert ask(store, "query", "--symbol", "main")["timeline"][0]["cores"] == pytest.approx(0.4)
    face = pmuctl(store, "query", "--symbol", "slow").stdout
    assert "2 hosts" in face and "75.0%" in face and "0.40 of 12 cores busy" in face
    folded = pmuctl(store, "export").stdout.splitlines()
    assert sorted(folded) == ["api;main;fast 1000000", "api;main;slow 3000000"]
    annotated = ask(store, "annotate", "--symbol", "fast", "--symbol", "slow")
    assert (annotated["weight"], annotated["weight_unit"]) == (4 * 10**9, "nanoseconds")


def test_a_machine_is_a_name_with_an_id(store: Path) -> None:
    work = clock(sample("main", 1))
    write(store, window(0, work, machine_id="1"), window(1, work, machine_id="1", cpus=2),
          window(2, work))
    assert ask(store, "query")["hosts"] == 1
    assert ask(write(store, window(0, work, machine_id="2")), "query")["hosts"] == 2


def test_centuries_of_cpu_time_count_in_microseconds(store: Path) -> None:
    seconds = 10**10
    write(store, *(
        window(0, cycles(share * seconds, sample(name, 10)), hostname=name)
        for name, share in [("a", 1), ("b", 3)]
    ))
    answer = ask(store, "query")
    assert answer["weight_unit"] == "microseconds"
    assert weights(answer) == pytest.approx({"a": seconds * 1e6, "b": seconds * 3e6})
    pmuctl(store, "export", "--format", "pprof", "-o", store.with_suffix(".pprof"))
    profile = gzip.decompress(store.with_suffix(".pprof").read_bytes())
    assert b"microseconds" in profile and b"nanoseconds" not in profile


def test_captures_of_other_hosts(store: Path) -> None:
    timer = {**imported("cpu-clock", sample("timer", 100), unit=NANOSECONDS), "busy_usec": 10**6}
    write(store, window(0, imported("cycles", sample("pmu", 7)), hostname="a"), kind=IMPORT)
    write(store, window(0, timer, hostname="b"), kind=IMPORT)
    answer = ask(store, "query")
    assert (answer["hosts"], answer["samples"], answer["cores"]) == (2, 107, None)
    assert "The CPU time of a is unknown" in answer["warnings"][0]

    write(store, window(0, cycles(2, sample("daemon", 5)), hostname="c"))
    answer = ask(store, "query")
    assert weights(answer) == {"daemon": 2 * 10**9, "timer": 10**9}
    assert answer["warnings"][0].startswith("Leaving out a,")


def test_samples_without_cpu_time_are_told_of(store: Path) -> None:
    write(store, *(window(0, cycles(i, sample("main", 5)), hostname=f"h{i}") for i in (0, 1)))
    assert "weigh nothing" in ask(store, "query")["warnings"][0]


def test_a_canary_against_the_rest(store: Path) -> None:
    def host(name: str, parse: int, labels: str, index: int = 0) -> Json:
        work = clock(sample("main parse", parse), sample("main render", 4000))
        return window(index, work, hostname=name, labels=labels)

    write(
        store, host("web-0", 3000, "env=prod\nring=canary"), host("test", 9000, "env=test"),
        host("web-1", 2000, "env=prod"), host("web-2", 2000, "env=prod"),
        host("web-3", 2000, "env=prod", index=1),
    )
    for flags in [
        "--host web-0 --base-host web-*", "--hostname web-0 --base-host web-*",
        "--label env=prod --label ring=canary --base-label ring=*",
    ]:
        answer = ask(store, "diff", *flags.split())
        assert (answer["hosts"], answer["base"]["hosts"], answer["per_host"]) == (1, 3, True)
        assert answer["warnings"] == []
        changed = [row for row in answer["rows"] if row["significant"]]
        assert [(row["symbol"], row["base_cores"], row["cores"]) for row in changed] == [
            ("parse", pytest.approx(2), pytest.approx(3))
        ]
    over_time = ask(store, "diff", "--host", "web-*", "--split", f"@{EPOCH + 10}")
    assert not over_time["per_host"] and "3.0 hosts" in over_time["warnings"][0]


def test_the_period_before_may_have_had_other_hosts(store: Path) -> None:
    write(store, *(window(i, cycles(1, sample("main", 50)), hostname="a") for i in (0, 1)))
    write(store, window(1, clock(sample("main", 100)), hostname="b"))
    answer = ask(store, "query", "--symbol", "main", "--since", f"@{EPOCH + 10}")
    assert (answer["before"]["cores"], answer["cores"]) == pytest.approx((0.1, 0.2))
    assert "from 1 in the period before to 2" in answer["warnings"][0]
