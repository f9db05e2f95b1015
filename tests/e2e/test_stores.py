"""Several stores, or a folder of them, read as one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness import PMUCTL, ask, pmuctl, refusal, run, succeed
from stores import EPOCH, Json, clock, sample, window, write
from test_slices import between, cut, expire, merged, roll_up
from web import serve


def named(*stores: Path) -> list[str]:
    return [f"--store={store}" for store in stores]


def ask_all(stores: list[Path], *arguments: object) -> Any:
    return json.loads(succeed(PMUCTL, "--json", *named(*stores), *arguments).stdout)


def tick(index: int, host: str = "a") -> Json:
    """Powers of two, so that any sum tells which windows it counts."""
    return window(index, clock(
        sample("main tick", 1 << index % 8, unit="cron.service"),
        sample(f"main {host}", 256, unit="api.service"),
    ), hostname=host)


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "hosts/b").mkdir(parents=True)
    write(tmp_path / "hosts/a.db", tick(0), tick(1))
    write(tmp_path / "hosts/b/pmud.db", tick(1, "b"), tick(2, "b"))
    return tmp_path / "hosts"


def test_answers_are_those_of_the_merged_stores(folder: Path, store: Path) -> None:
    files = [folder / "a.db", folder / "b/pmud.db"]
    merged(store, *files)
    for question in [
        "query", "query --by host,time", "query --symbol tick", "query --tree --host b", "export",
        "diff --host a --base-host b", "branches", "memory", "counters", "changes",
    ]:
        expected = ask(store, *question.split())
        for answer in ask(folder, *question.split()), ask_all(files, *question.split()):
            assert str(answer).replace("set of stores", "store") == str(expected), question
    assert ask(folder, "query")["samples"] == 4 * 256 + 1 + 2 + 2 + 4
    statement = "SELECT hostname, count(*) FROM samples GROUP BY 1"
    assert pmuctl(folder, "sql", "--no-legend", statement).stdout.split() == ["a", "4", "b", "4"]
    compared = ask(files[0], "diff", "--base-store", files[0], "--base-store", folder / "b")
    assert (compared["hosts"], compared["base"]["hosts"], compared["per_host"]) == (1, 2, True)


def test_status_and_web(folder: Path) -> None:
    assert [(row["store"], row["host"], row["blocks"]) for row in ask(folder)["stores"]] == [
        (str(folder / "a.db"), "a", 2), (str(folder / "b/pmud.db"), "b", 2),
    ]
    assert len(pmuctl(folder, "--no-legend").stdout.splitlines()) == 2
    with serve(folder / "a.db", *named(folder / "b")) as server:
        assert server.ask("query")["hosts"] == 2
        write(folder / "b/c.db", tick(0, "c"))
        assert server.ask("flame")["hosts"] == len(server.ask("status")["stores"]) == 3


def test_what_else_is_in_a_folder_is_told_of(folder: Path) -> None:
    (folder / "notes.txt").write_text("hello")
    write(folder / ".c.db.partial", tick(0, "c"))
    answer = ask(folder, "query")
    assert answer["hosts"] == 2
    assert answer["warnings"] == [
        f"Skipped what is hidden, too deep or no store: {folder}/.c.db.partial, {folder}/notes.txt."
    ]


def test_a_store_that_cannot_be_read_is_an_error(folder: Path) -> None:
    assert "gone.db" in refusal(run(PMUCTL, "query", *named(folder, folder / "gone.db")))
    (folder / "cut.db").write_bytes((folder / "a.db").read_bytes()[:1500])
    assert "cut.db" in refusal(run(PMUCTL, "query", *named(folder)))


def test_refusals(folder: Path, tmp_path: Path) -> None:
    files = named(folder / "a.db", folder / "b/pmud.db")
    for arguments, cause in [
        (["verify", *files], "one store"), (["vacuum", *files], "one store"),
        (["import", folder / "a.db", *files], "one store"), (["boost", *named(folder)], "folder"),
        (["status", "--format=prometheus", *files], "one store"),
        (["export", "--format=store", "-o", tmp_path / "slice.db", *files], "one store"),
        (["export", "--cursor-file", tmp_path / "cursor", *files], "one store"),
        (["export", "-o", folder / "a.db", *named(folder)], "the store itself"),
        (["query", "--store=", *files], "empty"),
    ]:
        assert cause in refusal(run(PMUCTL, *arguments))
    (tmp_path / "many").mkdir()
    assert "without a store" in refusal(run(PMUCTL, "query", *named(tmp_path / "many")))
    source = cut(folder / "a.db", "whole.db")
    for index in range(128):
        shutil.copy(source, tmp_path / f"many/{index}.db")
    assert ask(tmp_path / "many", "query")["samples"] == 2 * 256 + 3
    assert "More than 128" in refusal(run(PMUCTL, "query", *named(tmp_path / "many", source)))


def test_copies_count_once(store: Path) -> None:
    write(store, *map(tick, range(8)))
    whole = ask(store, "query")
    early, late = cut(store, "early.db", *between(0, 5)), cut(store, "late.db", *between(3, 8))
    part = cut(store, "part.db", "--unit", "cron")
    elsewhere = merged(store.with_name("elsewhere.db"), late)
    for stores in [store, store], [early, late], [part, store], [elsewhere, early, part]:
        assert ask_all(stores, "query") == whole, stores
    twin = Path(shutil.copy(part, store.with_name("twin.db")))
    assert ask_all([part, twin], "query") == ask(part, "query")


def test_a_backup_of_other_tiers_counts_once(store: Path) -> None:
    write(store, *map(tick, range(400)))
    everything = ask(store, "query")["samples"]
    windows = cut(store, "windows.db", *between(25, 35))
    roll_up(store)
    backup = store.with_name("backup.db")
    with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(backup)) as copy:
        source.backup(copy)
    for span in (), between(28, 33), ("--since", f"@{EPOCH + 290}"):
        assert ask_all([windows, backup, store], "query", *span) == ask(store, "query", *span)
    expire(store, "tier = 0")
    assert ask(store, "query")["resolution"] >= 300
    for stores in [windows, store, backup], [backup, store, windows]:
        answer = ask_all(stores, "query")
        assert (answer["samples"], answer["warnings"]) == (everything, [])


def test_parts_that_may_overlap_are_told_of(store: Path) -> None:
    write(store, *map(tick, range(8)))
    parts = [cut(store, "cron.db", "--unit", "cron"), cut(store, "tick.db", "--symbol", "tick")]
    answer = ask_all(parts, "query")
    assert answer["samples"] == 255
    assert len(answer["warnings"]) == 1 and "tick.db overlaps another" in answer["warnings"][0]
