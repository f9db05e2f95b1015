"""pmuctl diff: the right function, first, and no alarm without cause."""

import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

import synthetic
from harness import PMUCTL, PROGRAMS, ask, pmuctl, refusal, run, succeed
from live import Daemon, privileged
from stores import EPOCH, IMPORT, MARKER, Json, clock, frame, imported, sample, window, write

SPLIT = ("--split", f"@{EPOCH + 100}")
USUAL = {"main serve parse": 300, "main serve lookup": 200, "main log memcpy": 100}


def samples(counts: dict[str, int], **fields: Any) -> list[Json]:
    return [sample(stack, count, **fields) for stack, count in counts.items()]


def two_periods(store: Path, before: list[Json], after: list[Json], **fields: Any) -> Path:
    """Ten windows of each."""
    events = [clock(*before)] * 10 + [clock(*after, **fields)] * 10
    return write(store, *(window(index, event) for index, event in enumerate(events)))


def changed(store: Path, counts: dict[str, int], usual: dict[str, int] = USUAL) -> Path:
    return two_periods(store, samples(usual), samples(usual | counts))


def significant(answer: Any) -> list[str]:
    return [row["symbol"] for row in answer["rows"] if row["significant"]]


def test_the_function_is_named_and_neither_its_callers_nor_its_rivals(store: Path) -> None:
    answer = ask(changed(store, {"main serve lookup": 300}), "diff", *SPLIT)
    assert significant(answer) == ["lookup"]
    row = answer["rows"][0]
    assert (row["symbol"], row["binary"], row["inclusive"]) == ("lookup", "/usr/bin/api", False)
    assert [row[key] for key in ("base_cores", "cores", "base_share", "share", "change")] == (
        pytest.approx([0.2, 0.3, 2 / 6, 3 / 7, 0.5], abs=1e-5)
    )
    assert answer["total"]["significant"] and answer["base"]["until"] == answer["since"]
    text = pmuctl(store, "diff", *SPLIT).stdout
    assert "from 0.60 to 0.70 cores, +17%" in text and "+50%" in text and "(noise)" in text


def test_a_shared_function_points_to_the_caller_that_changed(store: Path) -> None:
    (row, *_) = ask(changed(store, {"main serve memcpy": 90}), "diff", *SPLIT)["rows"]
    assert (row["symbol"], row["caller"]["symbol"]) == ("memcpy", "serve")


@pytest.mark.parametrize("rises", [(200, 160), (160, 200)])
def test_of_two_callers_that_rose_the_larger_is_named(store: Path, rises: tuple[int, int]) -> None:
    counts = {"main log memcpy": 10, "main a memcpy": rises[0], "main b memcpy": rises[1]}
    usual = USUAL | {"main log memcpy": 160, "main a memcpy": 1, "main b memcpy": 1}
    (row, *_) = ask(changed(store, counts, usual), "diff", *SPLIT)["rows"]
    assert (row["symbol"], row["caller"]["symbol"]) == ("memcpy", "ab"[rises.index(200)])


def test_a_thinly_spread_change_goes_to_the_innermost_common_caller(store: Path) -> None:
    def spread(count: int) -> dict[str, int]:
        return {f"main serve render part{index}": count for index in range(40)}

    answer = ask(changed(store, spread(4), USUAL | spread(3)), "diff", *SPLIT)
    assert significant(answer) == ["render"]
    row = answer["rows"][0]
    assert row["inclusive"] and (row["base_samples"], row["samples"]) == (1200, 1600)


@pytest.mark.parametrize("thin, change", [(4, 1 / 3), (2, -1 / 3)])
def test_a_caller_does_not_count_again_what_a_callee_explains(
    store: Path, thin: int, change: float
) -> None:
    def render(escape: int, count: int) -> dict[str, int]:
        parts = {f"main serve render part{index}": count for index in range(40)}
        return parts | {"main serve render escape": escape}

    answer = ask(changed(store, render(300, thin), USUAL | render(100, 3)), "diff", *SPLIT)
    changes = {row["symbol"]: row["change"] for row in answer["rows"] if row["significant"]}
    assert list(changes) == ["escape", "render"]
    assert changes["render"] == pytest.approx(change, abs=1e-4)


def test_twice_the_load_blames_no_leaf(store: Path) -> None:
    answer = ask(changed(store, {s: 2 * n for s, n in USUAL.items()}), "diff", *SPLIT)
    assert significant(answer) == ["main"] and answer["total"]["change"] == pytest.approx(1)


def test_stacks_that_lost_their_callers_are_no_change(store: Path) -> None:
    pruned = sample([frame("[pruned]", None, kind=MARKER), frame("parse")], 300)
    rest = samples({stack: n for stack, n in USUAL.items() if "parse" not in stack})
    two_periods(store, [pruned, *rest], samples(USUAL))
    assert significant(ask(store, "diff", *SPLIT)) == []


def test_another_rate_or_lost_samples_are_no_change(store: Path, tmp_path: Path) -> None:
    half = {stack: count // 2 for stack, count in USUAL.items()}
    slower = [row | {"weight": 2 * row["weight"]} for row in samples(half)]
    assert significant(ask(two_periods(store, samples(USUAL), slower), "diff", *SPLIT)) == []
    lossy = two_periods(tmp_path / "lossy.db", samples(USUAL), samples(half), lost=300)
    answer = ask(lossy, "diff", *SPLIT)
    assert significant(answer) == [] and "lost 50.0%" in answer["warnings"][0]


def test_one_burst_at_a_high_rate_is_no_change(store: Path) -> None:
    def fast(counts: dict[str, int]) -> Json:
        return clock(*(row | {"weight": row["count"] * 100_000} for row in samples(counts)))

    write(store, window(9, fast(USUAL)), window(10, fast(USUAL | {"main softirq": 80})))
    assert significant(ask(store, "diff", *SPLIT)) == []


def test_sampling_noise_is_not_significant(store: Path) -> None:
    chance = random.Random(7)
    stacks = [f"main f{index % 7} g{index}" for index in range(300)]

    def draw() -> Json:
        drawn = chance.choices(stacks, [1 / (rank + 1) for rank in range(300)], k=3000)
        return clock(*samples(Counter(drawn)))

    write(store, *(window(index, draw()) for index in range(21)))
    for index in range(1, 21):
        start = EPOCH + 10 * index
        assert not significant(ask(store, "diff", "-S", f"@{start}", "-U", f"@{start + 10}"))


def test_two_builds_are_compared_over_the_time_that_each_ran(store: Path) -> None:
    def release(path: str, build: str, hot: str, count: int, start: int) -> Json:
        def at(name: str | None) -> Json:
            return frame(name, path, build_id=build, start=start, address=start + 8)

        return clock(
            sample([at("main"), at(hot)], count),
            sample([at("main"), at("parse")], 300),
            sample([at("main"), at(None)], 200),
        )

    old = release("/opt/1/api-1", "aa11", "lookup.isra.0", 200, 0x1000)
    new = release("/opt/2/api-2", "bb22", "lookup.isra.3", 300, 0x2000)
    write(store, *(window(index, old if index < 30 else new) for index in range(40)))
    answer = ask(store, "diff", "--base-build", "aa", "--build", "bb")
    assert significant(answer) == ["lookup.isra.3"] and len(answer["rows"]) == 3
    assert answer["rows"][0]["change"] == pytest.approx(0.5)
    listed = ask(store, "diff", "--by", "build", "--utc")["rows"]
    assert [(row["build"], row["first_seen"], row["last_seen"]) for row in listed] == [
        ("aa11", "2026-01-02T03:00:00Z", "2026-01-02T03:05:00Z"),
        ("bb22", "2026-01-02T03:05:00Z", "2026-01-02T03:06:40Z"),
    ]


@pytest.mark.parametrize(
    "history, warns",
    [
        ("aa aa aa ab bb bb", False),
        ("aa aa bb bb bb bb aa aa", False),
        ("aa aa ab bb bb ba aa aa", False),
        ("bb bb ba aa aa ab bb bb", False),
        ("aa aa bb bb aa aa bb bb", True),
    ],
)
def test_a_deploy_or_a_rollback_is_no_change(store: Path, history: str, warns: bool) -> None:
    """Each letter is the build that ran for half a window."""

    def halves(builds: str) -> Json:
        return clock(
            *(
                sample([frame("main", build_id=4 * build)], 300 * count)
                for build, count in Counter(builds).items()
            )
        )

    write(store, *(window(index, halves(pair)) for index, pair in enumerate(history.split())))
    answer = ask(store, "diff", "--base-build", "aa", "--build", "bb")
    assert any("in turns" in warning for warning in answer["warnings"]) == warns
    if not warns:
        assert (answer["total"]["base_cores"], answer["total"]["cores"]) == (0.6, 0.6)


def test_two_units_two_stores_and_groups(store: Path, tmp_path: Path) -> None:
    stable = samples(USUAL, unit="stable.service")
    canary = samples(USUAL | {"main serve parse": 450}, unit="canary.service")
    two_periods(store, stable + samples(USUAL, unit="canary.service"), stable + canary)
    units = ("--unit", "canary", "--base-unit", "stable")
    assert significant(ask(store, "diff", *units, "--since", SPLIT[1])) == ["parse"]
    rows = ask(store, "diff", *SPLIT, "--by", "unit")["rows"]
    assert [(row["unit"], row["significant"]) for row in rows] == [
        ("canary.service", True),
        ("stable.service", False),
    ]
    other = write(tmp_path / "other.db", *(window(i, clock(*canary)) for i in range(500, 505)))
    assert significant(ask(other, "diff", "--base-store", store, "--unit", "canary")) == ["parse"]


def test_without_cpu_time_it_compares_shares_and_says_so(store: Path, tmp_path: Path) -> None:
    base = write(tmp_path / "a.db", window(0, imported("cycles", *samples(USUAL))), kind=IMPORT)
    more = samples(USUAL | {"main log memcpy": 400})
    write(store, window(0, imported("cycles", *more)), kind=IMPORT)
    answer = ask(store, "diff", "--base-store", base)
    assert answer["rows"][0]["symbol"] == "memcpy" and answer["rows"][0]["cores"] is None
    assert "only shares" in answer["warnings"][0]


@pytest.mark.parametrize("limit, status", [("10", 2), ("49%", 2), ("51", 0)])
def test_the_gate(store: Path, limit: str, status: int) -> None:
    changed(store, {"main serve lookup": 300, "main rare": 3})
    result = run(PMUCTL, "--store", store, "--json", "diff", *SPLIT, "--fail-above", limit)
    assert result.returncode == status and json.loads(result.stdout)["failed"] == bool(status)


@pytest.mark.parametrize(
    "flags, cause",
    [
        ([], "nothing to compare"),
        (["--split", "soon"], "--split"),
        ([*SPLIT, "--base-since", "1h"], "does not go with"),
        ([*SPLIT, "--since", "1h"], "between"),
        (["--base-build", "aa"], "needs --build"),
        ([*SPLIT, "--fail-above", "nan"], "no percentage"),
        ([*SPLIT, "--by", "time"], "cannot group"),
        (["--base-store", "/nonexistent"], "no store"),
        ([*SPLIT, "--unit", "none", "--fail-above", "5"], "side is empty"),
        ([*SPLIT, "--symbol", "lookpu", "--fail-above", "5"], "nothing matches --symbol"),
    ],
)
def test_bad_questions(store: Path, flags: list[str], cause: str) -> None:
    assert cause in refusal(run(PMUCTL, "--store", changed(store, {}), "diff", *flags))


def test_mispredict_rates_and_latencies(tmp_path: Path) -> None:
    def capture(name: str, missed: int, latency: int) -> Path:
        load_from_l1 = 2 | (8 | 2) << 5
        records = [
            synthetic.sample(
                index, 0x400000, 1, 0x400010, 0x400020, 1 if index % 100 < missed else 2,
                latency + index % 7, load_from_l1,
            )
            for index in range(4000)
        ]  # fmt: skip
        fields = synthetic.BRANCH_STACK | synthetic.WEIGHT | synthetic.DATA_SRC
        path = synthetic.wrap_intel(tmp_path / name, records, fields, synthetic.BRANCH_ANY)
        pmuctl(path.with_suffix(".db"), "import", path)
        return path.with_suffix(".db")

    base, new = capture("base", 10, 100), capture("new", 30, 200)
    answer = ask(new, "diff", "--base-store", base)
    (branches,), (loads,) = answer["branches"], answer["memory"]
    assert (branches["base_mispredict_rate"], branches["mispredict_rate"]) == (0.1, 0.3)
    assert (loads["base_latency"], loads["latency"]) == pytest.approx((103, 203), abs=0.01)
    assert branches["significant"] and loads["significant"]
    assert "MISPREDICT RATE" in pmuctl(new, "diff", "--base-store", base).stdout
    same = ask(base, "diff", "--base-store", base)
    assert not same["branches"][0]["significant"] and not same["memory"][0]["significant"]


@privileged
def test_live_runs(store: Path) -> None:
    # Ahead of all other work, so that the load is what it says and no sample is lost.
    first_in_line = ("chrt", "--fifo", 1)
    if run(*first_in_line, "true").returncode != 0:
        pytest.skip("needs real-time scheduling")

    def serve(seconds: float, factor: float) -> tuple[str, str]:
        """The range inside the run."""
        output = succeed(*first_in_line, PROGRAMS / "paced", seconds, factor).stdout
        start, end = map(float, output.split())
        return f"@{start + 0.1:.3f}", f"@{end - 0.1:.3f}"

    def compare(base: tuple[str, str], new: tuple[str, str]) -> Any:
        ranges = ("--base-since", base[0], "--base-until", base[1], "-S", new[0], "-U", new[1])
        return ask(store, "diff", "--comm", "paced", *ranges)

    with Daemon(store, "--frequency", 2999, "--window", "100ms", launcher=first_in_line):
        unchanged = [serve(0.4, 1) for _ in range(21)]
        usual, slower = serve(5, 1), serve(5, 1.2)

    first = compare(usual, slower)["rows"][0]
    assert (first["symbol"], first["significant"]) == ("tunable", True)
    assert first["change"] == pytest.approx(0.2, abs=0.08)
    assert sum(bool(significant(compare(*pair))) for pair in zip(unchanged, unchanged[1:])) <= 1
    found = ask(store, "changes", "--comm", "paced", "-S", usual[0], "-U", slower[1])["rows"]
    assert any(row["symbol"] == "tunable" and row["after"] > row["before"] for row in found)
