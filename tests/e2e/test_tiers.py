"""History in tiers: what queries get from it, pmuctl vacuum, and ninety days of a busy host."""

import json
import os
import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest

from harness import BUILD, PMUCTL, ask, pmuctl, refusal, run, succeed, wait_until
from harness import other_warnings
from live import Daemon, privileged
from programs import build_id, compile_loops, on_x86_64, symbols
from stores import EPOCH, EXACT, IMPORT, clock, frame, sample, window, write

SIMULATE = BUILD / "tests/unit/store/simulate-host"
START = 20000 * 86400  # of every simulation
HOUR, DAY = 3600, 86400
EVERY_CPU = ("--cpu", "0-63")  # selects everything, but only windows can tell


def between(since: int, until: int) -> tuple[str, ...]:
    return ("--since", f"@{START + since}", "--until", f"@{START + until}")


def vacuum(store: Path, *arguments: object) -> Any:
    return ask(store, "vacuum", "--config", "/dev/null", *arguments)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """26 hours, with a gap from 01:00 to 01:17. All windows are there, and days are pruned."""
    path = tmp_path_factory.mktemp("tiers") / "pmud.db"
    succeed(SIMULATE, path, "26h", "1min", 20, "16M", "17min")
    return path


@pytest.fixture
def history(simulated: Path, store: Path) -> Path:
    shutil.copy(simulated, store)
    return store


def test_a_query_reads_the_coarsest_blocks_that_answer_it(simulated: Path) -> None:
    for since, until, flags, resolution in [
        (0, DAY, (), DAY),
        (0, DAY, ("--by", "unit"), DAY),
        (0, DAY - 60, (), HOUR),
        (0, DAY, ("--by", "time"), HOUR),
        (0, DAY, ("--symbol", "work_0"), HOUR),
        (2 * HOUR, 5 * HOUR, ("--by", "time"), 300),
        (2 * HOUR + 60, 3 * HOUR, (), 300),
        (2 * HOUR, 2 * HOUR + 600, (), 60),
        (0, DAY, ("--by", "pid"), 60),
        (0, DAY, ("--tid", "0-999999"), 60),
    ]:
        answer = ask(simulated, "query", *between(since, until), *flags)
        exact = ask(simulated, "query", *between(since, until), *flags, *EVERY_CPU)
        assert (answer["resolution"], other_warnings(answer)) == (resolution, [])
        for key in "since", "until", "gaps", "scope_samples", "scope_weight":
            assert answer[key] == exact[key]


def test_a_day_has_the_sums_of_its_windows(simulated: Path) -> None:
    def sums(*flags: str) -> dict[object, tuple[object, ...]]:
        answer = ask(simulated, "query", *between(0, DAY), "--by", "symbol,build,unit", *flags)
        return {(row["symbol"], row["build"], row["unit"]):
                (row["samples"], row["weight"], row["cores"]) for row in answer["rows"]}

    coarse, exact = sums(), sums(*EVERY_CPU)
    assert len(exact) > 1000 and coarse.keys() == exact.keys()
    for key, (samples, weight, cores) in exact.items():
        assert coarse[key] == (samples, weight, pytest.approx(cores, rel=1e-6))


def test_a_gap_inside_a_day_is_not_idle_time(simulated: Path) -> None:
    answer = ask(simulated, "query", "--utc", *between(0, DAY))
    assert answer["gaps"] == [{"since": "2024-10-04T01:00:00Z", "until": "2024-10-04T01:17:00Z"}]
    assert answer["cores"] == pytest.approx(answer["cpu_seconds"] / (DAY - 17 * 60))
    assert "(17min not recorded) in blocks of 1d" in pmuctl(simulated, "query").stdout


def test_counters_add_up(simulated: Path) -> None:
    coarse = ask(simulated, "status")
    parts = [ask(simulated, "counters", *between(start, start + HOUR))
             for start in range(0, 26 * HOUR, HOUR)]
    assert {part["resolution"] for part in parts} == {60}
    counts = {row["name"]: row["count"] for row in coarse["counters"]}
    for row in coarse["counters"]:
        assert row["count"] == sum(other["count"] for part in parts for other in part["counters"]
                                   if other["name"] == row["name"])
        assert row["rate"] == pytest.approx(row["count"] / (26 * HOUR - 17 * 60))
    assert coarse["ipc"] == pytest.approx(counts["instructions"] / counts["cycles"])


def test_pruning_is_told(simulated: Path) -> None:
    answer = ask(simulated, "query", *between(0, DAY))
    marker, = [row for row in answer["rows"] if row["symbol"] == "[pruned]"]
    assert 0 < answer["pruned_weight"] == marker["total_weight"] < answer["weight"]
    assert answer["pruned_share"] == pytest.approx(answer["pruned_weight"] / answer["weight"])
    text = " ".join(pmuctl(simulated, "query", *between(0, DAY)).stdout.split())
    assert f"{answer['pruned_share']:.1%} with callers pruned" in text
    assert ask(simulated, "query", *EVERY_CPU)["pruned_weight"] == 0


def test_a_pruned_address_is_never_shown_as_one(simulated: Path) -> None:
    question = ("branches", *between(0, DAY), "--by", "address")
    coarse, exact = ask(simulated, *question), ask(simulated, *question, *EVERY_CPU)
    assert (coarse["branches"], coarse["cycles"]) == (exact["branches"], exact["cycles"])
    assert "only the function" in other_warnings(coarse)[0] and other_warnings(exact) == []

    def offsets(answer: Any) -> set[str | None]:
        return {row["from"]["offset"] for row in answer["rows"]}

    assert offsets(coarse) - offsets(exact) == {None}


@pytest.mark.threads
def test_the_screen_about_a_function_agrees_with_the_verbs(store: Path) -> None:
    """It decodes few of the rows, in threads, yet must tell how much of all was pruned."""
    succeed(SIMULATE, store, "4h", "1min", 20, "512K", "17min")
    flags = (*between(2 * HOUR, 3 * HOUR), "--symbol", "work_1")
    screen = pmuctl(store, "query", *flags)
    branches, memory = (ask(store, verb, *flags, "--by", "time") for verb in ("branches", "memory"))
    shares = re.compile(r"[\d.]+% of (?:branches|memory accesses|tagged instructions)")
    told = set(shares.findall(" ".join(branches["warnings"] + memory["warnings"])))
    assert len(told) == 3 and set(shares.findall(screen.stderr)) == told
    assert re.search(rf"(?m)^L1 +{memory['loads']:,} ", screen.stdout)
    before = ask(store, "query", *between(HOUR, 2 * HOUR), "--symbol", "work_1")
    assert ask(store, "query", *flags)["before"]["samples"] == before["samples"] > 0


def test_status_counts_each_sample_once(simulated: Path) -> None:
    status = ask(simulated, "status")
    assert [(tier["name"], tier["blocks"]) for tier in status["tiers"]] == [
        ("window", 26 * 60 - 17), ("5min", 26 * 12 - 3), ("1h", 26), ("1d", 1)]
    assert status["events"][0]["samples"] == ask(simulated, "query", *EVERY_CPU)["samples"]


def test_a_query_that_needs_expired_detail_says_so(history: Path) -> None:
    whole = ask(history, "query")["samples"]
    vacuum(history, "--max-size", "2M")
    assert ask(history, "query")["samples"] == whole
    for flags in ("--by", "pid"), ("--by", "tid"), EVERY_CPU, ("--pid", "0-999999"):
        part = ask(history, "query", "--utc", *flags)
        assert 0 < part["samples"] < whole
        assert f"starts at {part['since']} and leaves the rest out" in other_warnings(part)[0]
        assert other_warnings(ask(history, "query", "--since", part["since"], *flags)) == []
    for question in ("query", "--pid", 100), ("memory", "--by", "cacheline"):
        said = pmuctl(history, *question, *between(0, HOUR)).stderr
        assert "have expired for all of this range" in said and "gap" not in said


def test_thinned_windows_answer_for_call_stacks_alone(history: Path) -> None:
    others = [("query", "--event", "mem-loads"), ("branches",), ("memory",)]
    vacuum(history, "--max-size", "3M")
    since = ask(history, "query", "--utc", *EVERY_CPU)["since"]
    span = ("--since", since, "--until", f"@{int(datetime.fromisoformat(since).timestamp()) + 60}")
    stacks = ask(history, "query", *span, *EVERY_CPU)
    assert (stacks["resolution"], other_warnings(stacks)) == (60, [])
    for question in others:
        assert ask(history, *question, *span)["resolution"] > 60
        assert "have expired" in pmuctl(history, *question, *span, *EVERY_CPU).stderr
    assert pmuctl(history, "verify").returncode == 0


def test_vacuum_returns_the_space_and_says_what_it_did(history: Path) -> None:
    before = history.stat().st_size
    done = vacuum(history, "--max-size", "1M")
    assert done["bytes_before"] == before > 2 << 20
    assert done["bytes"] == history.stat().st_size < done["size_limit"] == 1 << 20
    assert done["tiers"][0]["dropped"] + done["tiers"][0]["blocks"] == 26 * 60 - 17
    assert (done["tiers"][3]["built"], done["tiers"][3]["dropped"]) == (1, 0)
    text = pmuctl(history, "vacuum", "--config", "/dev/null", "--max-age", "30d").stdout
    assert "Built nothing" in text and "2 blocks of 1d" in text and "holds nothing" in text


def test_vacuum_spares_imports_unless_told(store: Path, tmp_path: Path) -> None:
    names = [os.urandom(150).hex() for _ in range(3000)]
    write(store, window(0, clock(*(sample(name, 1) for name in names))), kind=IMPORT)
    write(store, window(0, clock(sample("main", 1))), kind=IMPORT)
    (tmp_path / "small.conf").write_text("[Store]\nMaxSize=256K\n")
    done = ask(store, "vacuum", "--config", tmp_path / "small.conf", "--max-age", "1s")
    assert "only with --max-size" in done["warnings"][0]
    assert ask(store, "query", "--by", "pid")["rows"][0]["samples"] == 3001
    done = vacuum(store, "--max-size", "256K")
    assert done["dropped_imports"] == 1 and "Dropped the import" in done["warnings"][0]
    assert ask(store, "query", "--since", f"@{EPOCH}")["samples"] == 1


def test_vacuum_refuses_bad_input_and_changes_nothing(history: Path, tmp_path: Path) -> None:
    before = history.read_bytes()
    for flag, value in ("--max-size", "1"), ("--max-size", ""), ("--max-age", "90"):
        assert flag in refusal(run(PMUCTL, "--store", history, "vacuum", flag, value))
    assert history.read_bytes() == before
    assert "no store" in refusal(run(PMUCTL, "--store", tmp_path / "typo.db", "vacuum"))
    assert not (tmp_path / "typo.db").exists()


@on_x86_64
def test_annotate_outlives_the_windows(store: Path, tmp_path: Path) -> None:
    program = compile_loops(tmp_path / "app")
    start = symbols(program)["nest"]
    rows = [sample([frame("main"), frame("nest", str(program), build_id=build_id(program),
                                         start=start, address=start + offset)], count, flags=flags)
            for offset, count, flags in [(0, 30, EXACT), (1, 12, EXACT), (1, 5, 0)]]
    write(store, window(0, clock(*rows)), window(400, clock(*rows)))
    before = ask(store, "annotate", "--symbol", "nest")
    vacuum(store, "--detail-age", "1s")
    assert "window" not in [tier["name"] for tier in ask(store, "status")["tiers"]]
    after = ask(store, "annotate", "--symbol", "nest")
    assert (after["resolution"], after["samples"], after["precise"]) == (DAY, 84, True)
    assert {**after, "resolution": 10} == before


@privileged
def test_the_daemon_catches_up_and_vacuum_leaves_its_store_alone(store: Path) -> None:
    write(store, window(0, clock(sample("main", 7))))
    with Daemon(store, "--window", "200ms"):
        assert "stop it first" in refusal(run(PMUCTL, "--store", store, "vacuum"))
        wait_until(lambda: len(ask(store, "status")["tiers"]) == 4, "the old day is rolled up")
    assert ask(store, "query", "--until", f"@{EPOCH + DAY}")["samples"] == 7


def check_ninety_days(store: Path, length: str, draws: int, max_size: int) -> None:
    # Without the usual time limit, which a long run would pass.
    command = [SIMULATE, store, "90d", length, draws, max_size]
    result = json.loads(subprocess.check_output([str(word) for word in command]))
    assert max_size / 2 < result["peak"] <= max_size
    assert len(result["days"]) == 90
    first = ask(store, "query", *between(0, DAY))
    assert (first["samples"], first["resolution"]) == (result["days"][0], DAY)
    assert first["rows"][0]["symbol"] == "work_0"
    assert ask(store, "status")["events"][0]["samples"] == sum(result["days"])
    days = ask(store, "query", "--until", f"@{START + 60 * DAY}", "--by", "time")["rows"]
    assert [row["samples"] for row in days] == result["days"][:60]
    latest = ask(store, "query", *between(90 * DAY - 60, 90 * DAY), "--by", "pid")
    assert other_warnings(latest) == []


def test_ninety_days_of_a_small_host(store: Path) -> None:
    check_ninety_days(store, "2h", 10, 2 << 20)


@pytest.mark.long
def test_ninety_days_of_a_busy_host(store: Path) -> None:
    """$PMUD_TEST_DRAWS sets the stacks in each window, and the size limit follows it."""
    draws = int(os.environ.get("PMUD_TEST_DRAWS", 2000))
    check_ninety_days(store, "5min", draws, max(draws << 17, 32 << 20))
