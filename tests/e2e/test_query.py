"""The numbers that pmuctl query gives, on stores whose every sample is known."""

import random
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness import ask, pmuctl
from stores import (
    ABSENT, BRANCHES, CYCLES, EPOCH, EVENTS, EXACT, IDLE, IMPORT, IN_KERNEL, KERNEL, PERIOD,
    TRUNCATED, UNCHECKED, clock, frame, imported, sample, window, write,
)


def counts(rows: list[Any], key: str = "symbol", value: str = "samples") -> dict[Any, int]:
    found = {row[key]: row[value] for row in rows}
    assert len(found) == len(rows)
    return found


def test_totals_cover_the_selection_whatever_the_limit(store: Path) -> None:
    load = clock(sample("main a", 600), sample("main b", 300), sample("main b c", 100))
    write(store, window(0, load), window(1, load))
    answer = ask(store, "query", "--utc", "--limit", "2")
    rows = answer.pop("rows")
    assert answer == {
        "version": 1, "warnings": [], "event": "cpu-clock", "since": "2026-01-02T03:00:00Z",
        "until": "2026-01-02T03:00:20Z", "resolution": 10, "gaps": [], "samples": 2000,
        "weight": 2000 * PERIOD, "weight_unit": "nanoseconds", "cpu_seconds": 20, "cores": 1,
        "pruned_weight": 0, "scope_samples": 2000, "scope_weight": 2000 * PERIOD,
        "pruned_share": 0, "whole_stacks": 1, "row_count": 4, "lost": 0, "throttled": 0,
        "hosts": 1,
    }
    assert [(row["symbol"], row["self"], row["total"]) for row in rows] == [
        ("a", 1200, 1200), ("b", 600, 800)]
    assert (rows[1]["binary"], rows[1]["total_cores"]) == ("/usr/bin/api", 0.4)
    assert ask(store, "query", "--sort", "total")["rows"][0]["symbol"] == "main"


def test_random_recursive_stacks_count_as_defined(store: Path) -> None:
    chance = random.Random(1)
    stacks = [chance.choices("abcdef", k=chance.randint(1, 9)) for _ in range(300)]
    for run in range(3):
        write(store, window(run, clock(*(sample(" ".join(s), 1) for s in stacks[run::3]))))
    rows = ask(store, "query")["rows"]
    assert counts(rows, value="self") == Counter(s[-1] for s in stacks)
    assert counts(rows, value="total") == Counter(name for s in stacks for name in set(s))
    for pattern, inside in (("a", "a"), ("[ab]", "ab")):
        answer = ask(store, "query", "--symbol", pattern)
        calls = [set(zip(s, s[1:])) for s in stacks]
        callers = [{x for x, y in pairs if y in inside and x not in inside} for pairs in calls]
        callees = [{y for x, y in pairs if x in inside and y not in inside} for pairs in calls]
        assert answer["samples"] == sum(bool(set(s) & set(inside)) for s in stacks)
        assert answer["scope_weight"] == 300 * PERIOD
        assert counts(answer["callers"]) == Counter(name for names in callers for name in names)
        assert counts(answer["callees"]) == Counter(name for names in callees for name in names)


def test_shares_go_by_weight_and_cpu_time_by_each_block(store: Path) -> None:
    cycles = {"name": "cycles", "unit": CYCLES}
    first = clock(sample("a", 9, weight=100), sample("b", 1, weight=300),
                  sample("idle", 5, weight=600, flags=IDLE), busy_usec=4_000_000, **cycles)
    second = clock(sample("a", 1, weight=50), busy_usec=5_000_000, **cycles)
    write(store, window(0, first), window(1, second))
    answer = ask(store, "query")
    assert [(row["symbol"], row["self_cores"]) for row in answer["rows"]] == [
        ("b", 0.15), ("a", 0.3)]
    assert (answer["samples"], answer["cpu_seconds"]) == (11, 9)
    answer = ask(store, "query", "--idle")
    assert (answer["samples"], answer["cpu_seconds"]) == (16, 9)


def test_unknown_cpu_time_is_not_guessed(store: Path) -> None:
    write(store, window(0, imported("cycles:ppp", sample("a", 5), sample("i", 1, flags=IDLE))),
          kind=IMPORT)
    assert ask(store, "query", "--idle", "--symbol", "i")["cpu_seconds"] is None
    answer = ask(store, "query", "--symbol", "a")
    assert answer["cpu_seconds"] is None and answer["rows"][0]["self_cores"] is None
    for more in ([], ["--symbol", "a"], ["--by", "pid"]):
        assert "cores" not in pmuctl(store, "query", *more).stdout.lower()


def test_whole_stacks_are_a_share_of_those_that_can_be_judged(store: Path) -> None:
    write(store, window(0, clock(sample("a", 3), sample("a", 1, end=TRUNCATED),
                                 sample("a", 7, end=ABSENT), sample("a", 9, end=UNCHECKED))))
    assert ask(store, "query")["whole_stacks"] == 0.75


@pytest.fixture(scope="module")
def mixed(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Each row has a power of two of samples, so a count says which rows were selected."""
    libc = frame("memcpy", "/lib/libc.so.6", build_id="ffee01")
    kernel = frame("schedule", "[kernel]", kind=KERNEL, build_id="")
    return write(
        tmp_path_factory.mktemp("mixed") / "pmud.db",
        window(0, clock(
            sample("main", 1, unit="api.service", cgroup="/system.slice/api.service"),
            sample([frame("main"), libc], 2, tid=11, cpu=3, comm="a-very-long-nam", flags=EXACT),
            sample([kernel], 4, pid=20, tid=20, uid=1000, comm="db", exe="/opt/db", flags=IN_KERNEL,
                   cgroup=f"/system.slice2.slice/docker-{'0123abcd' * 8}.scope", container="db",
                   pod="db-0", namespace="prod"))),
        window(1, clock(sample("main", 8, pid=30, tid=30)), hostname="web-18"))


@pytest.mark.parametrize("flags, samples", [
    ("--pid 10", 3), ("--pid 10,30", 11), ("--pid 10 --pid 20", 7), ("--pid 10 --tid 11", 2),
    ("--uid 1000", 4), ("--cpu 1-3", 2), ("--comm db", 4), ("--comm a-very-long-name", 2),
    ("--exe db", 4), ("--exe /usr/bin/api", 11), ("--exe ap", 0), ("--unit api", 1),
    ("--unit api.service", 1), ("--cgroup /system.slice/", 1), ("--container 0123", 4),
    ("--container db", 4), ("--container d", 0), ("--container 01", 0), ("--unit system.slice", 1),
    ("--pod db-0", 4), ("--namespace prod", 4), ("--hostname web-18", 8), ("--mode kernel", 4),
    ("--mode User", 11), ("--binary libc.so.6", 2), ("--build FFE", 2), ("--precise", 2),
    ("--symbol main --binary api", 11), ("--symbol main --binary libc.so.6", 0),
    ("--symbol memcpy --symbol schedule", 6), (f"--since @{EPOCH + 10}", 8),
    (f"--until @{EPOCH + 10}", 7), (f"--since @{EPOCH + 9} --until @{EPOCH + 11}", 15),
])
def test_selection(mixed: Path, flags: str, samples: int) -> None:
    assert ask(mixed, "query", *flags.split())["samples"] == samples


@pytest.mark.parametrize("key, expected", [
    ("pid", {10: 3, 20: 4, 30: 8}), ("cpu", {0: 13, 3: 2}), ("uid", {0: 11, 1000: 4}),
    ("unit", {"api.service": 1, None: 14}), ("mode", {"user": 11, "kernel": 4}),
    ("hostname", {"web-17": 7, "web-18": 8}), ("event", {"cpu-clock": 15}),
    ("binary", {"/usr/bin/api": 9, "/lib/libc.so.6": 2, "[kernel]": 4}),
    ("symbol", {"main": 9, "memcpy": 2, "schedule": 4}), ("namespace", {"prod": 4, None: 11}),
    ("time", {"2026-01-02T03:00:00Z": 7, "2026-01-02T03:00:10Z": 8}),
])
def test_grouping(mixed: Path, key: str, expected: dict[Any, int]) -> None:
    assert counts(ask(mixed, "query", "--utc", "--by", key)["rows"], key) == expected


def test_grouping_by_several_keys(mixed: Path) -> None:
    rows = ask(mixed, "query", "--by", "exe,tid", "--symbol", "main")["rows"]
    assert [(row["exe"], row["tid"], row["samples"]) for row in rows] == [
        ("/usr/bin/api", 30, 8), ("/usr/bin/api", 11, 2), ("/usr/bin/api", 10, 1)]


@pytest.mark.parametrize("flags, cause", [
    ("--symbol memcyp", "nearest: memcpy"), ("--comm nobody", "nothing matches --comm nobody"),
    ("--pid 10 --comm db", "none matches all"), ("--event branches", "recorded: cpu-clock"),
    (f"--since @{EPOCH + 60}", "nothing was recorded"), ("--hostname x", "--hostname x"),
])
def test_an_empty_selection_says_why(mixed: Path, flags: str, cause: str) -> None:
    result = pmuctl(mixed, "query", "--utc", *flags.split())
    assert result.stdout == "" and cause in result.stderr
    assert "2026-01-02T03:00:00Z to 2026-01-02T03:00:20Z" in result.stderr
    answer = ask(mixed, "query", "--utc", *flags.split())
    assert (answer["rows"], answer["warnings"]) == ([], result.stderr.splitlines())


@pytest.mark.parametrize("symbol, samples", [
    ("foo", 7), ("foo.cold", 2), ("foo*", 15), ("_ZN2ns3barEi", 48), ("ns::bar(int)", 48),
    ("ns::bar", 112), ("main.(*T).run", 128), ("main.(*).run", 384), ("libz.so+0x1a40", 512),
])
def test_symbol_spellings(store: Path, symbol: str, samples: int) -> None:
    names = ["foo", "foo.cold", "foo.isra.0", "food", "_ZN2ns3barEi", "_ZN2ns3barEi.cold",
             "_ZN2ns3barEd", "main.(*T).run", "main.(*OtherT).run"]
    rows = [sample(name, 1 << i) for i, name in enumerate(names)]
    rows.append(sample([frame(None, "/lib/libz.so", start=0x1a40, address=0x1a48)], 512))
    # The pattern must be known for a name before the segment that holds that name is read.
    write(store, window(0, clock(*rows[8:])))
    write(store, window(1, clock(*rows[:8])))
    assert ask(store, "query", "--symbol", symbol)["samples"] == samples


def test_named_functions_span_builds_and_unnamed_ones_do_not(store: Path) -> None:
    for run, build in enumerate(("aa", "bb")):
        unnamed = {"build_id": build, "start": 0x1a40, "object_flags": run}
        write(store, window(run, clock(
            sample([frame("foo", build_id=build, start=run, address=run + 8)], 50),
            sample([frame(None, "/lib/z.so", address=0x1a44, **unnamed)], 10 - run),
            sample([frame(None, "/lib/z.so", address=0x1a48, **unnamed)], 10),
            sample([frame(None, None, start=run, address=run)], 1))))
    rows = ask(store, "query")["rows"]
    assert [(r["symbol"], r["offset"], r.get("file_offset"), r["self"]) for r in rows] == [
        ("foo", None, None, 100), (None, "0x1a40", None, 20), (None, "0x1a40", True, 19),
        (None, None, None, 2)]
    text = pmuctl(store, "query").stdout
    assert "z.so+0x1a40" in text and "[unknown]" in text


def test_a_gap_is_not_a_quiet_time(store: Path) -> None:
    busy = clock(sample("foo", 500))
    write(store, window(0, busy), window(1, clock()), window(3, busy))
    answer = ask(store, "query", "--utc", "--symbol", "foo")
    assert [step["samples"] for step in answer["timeline"]] == [500, 0, None, 500]
    assert answer["gaps"] == [{"since": "2026-01-02T03:00:20Z", "until": "2026-01-02T03:00:30Z"}]
    assert answer["cores"] == pytest.approx(1 / 3)


def test_the_default_event_of_a_capture(store: Path) -> None:
    write(store, window(
        0, imported("dummy:HG"), imported("cycles:k"),
        imported("instructions", sample("i", 1), unit=EVENTS),
        imported("cpu_atom/cycles/P", sample("a", 2)), imported("cpu_core/cycles/P", sample("a", 4))
    ), kind=IMPORT)
    answer = ask(store, "query")
    assert (answer["samples"], answer["weight_unit"]) == (6, "cycles")
    assert "leaving out instructions" in answer["warnings"][0]
    assert ask(store, "query", "--event", "cpu_atom/cycles/")["samples"] == 2
    answer = ask(store, "query", "--event", "cycles", "--event", "instructions")
    assert (answer["samples"], answer["weight"], answer["weight_unit"]) == (7, 7, "samples")
    assert counts(ask(store, "query", "--by", "event")["rows"], "event", "weight") == {
        "instructions": PERIOD, "cpu_atom/cycles/P": 2 * PERIOD, "cpu_core/cycles/P": 4 * PERIOD}


def test_events_without_samples_are_no_default(store: Path) -> None:
    write(store, window(0, imported("cycles"), imported("faults", sample("a", 3), unit=EVENTS)))
    assert ask(store, "query")["event"] == "faults"


def test_streams_on_one_event_are_not_added(store: Path) -> None:
    write(store, window(0, clock(sample("a", 3), name="cycles", stream=BRANCHES),
                        clock(sample("a", 5), name="cycles")))
    for more in ([], ["--event", "cycles"]):
        answer = ask(store, "query", *more)
        assert (answer["samples"], answer["warnings"]) == (5, [])


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("cycles", "cycles:pp", 10),
        ("cycles:u", "cycles:k", 13),
        ("cpu_core/cycles/", "cpu_atom/cycles/", 13),
    ],
)
def test_two_views_of_the_same_cycles_are_not_added(
    store: Path, first: str, second: str, expected: int
) -> None:
    events = imported(first, sample("a", 10)), imported(second, sample("a", 3))
    write(store, window(0, *events), kind=IMPORT)
    assert ask(store, "query")["samples"] == expected
    write(store, window(1, imported("cycles:ppp", sample("a", 100))), kind=IMPORT)
    assert ask(store, "query")["samples"] == expected + 100
