"""What people type, and what hosts insert, never makes a fleet's answer quietly wrong."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import pytest

from fleet import PASSWORD, Fleet
from harness import PMUCTL, PROGRAMS, pmuctl, refusal, run, succeed
from stores import clock, sample, window, write
from web import serve

DAY = 86400


def push_windows(fleet: Fleet, *ages: int, **fields: Any) -> None:
    """Each has one sample, and is so many seconds old."""
    starts = [int(time.time() - age) // 10 * 10**7 for age in ages]
    store = write(fleet.folder / "host.db", *(
        window(0, clock(sample("main", 1)), start=start, end=start + 10**7, **fields)
        for start in starts
    ))
    pmuctl(store, "push", "--fleet", fleet.url, "--state", fleet.folder / "state")


@pytest.mark.parametrize("verb", ["query", "status", "web", "push"])
def test_flags_that_name_a_fleet(fleet: Fleet, verb: str) -> None:
    words = PMUCTL, verb, "--fleet", fleet.url, *["--config=/dev/null"] * (verb == "push")
    for flags, cause in [
        (["--fleet", fleet.url + "other"], "Give one --fleet"),
        (["--credentials="], "--credentials: The value is empty"),
        (["--ca-file="], "--ca-file: The value is empty"),
        (["--credentials", "reader:hunter2"], "not that text"),
    ]:
        line = refusal(run(*words, *flags))
        assert cause in line and "hunter2" not in line


def test_spaces_around_a_password_are_pointed_out(fleet: Fleet) -> None:
    for password, told in (f"{PASSWORD} ", True), (f" {PASSWORD}", True), ("wrong", False):
        saved = fleet.credentials("reader", password)
        line = refusal(run(PMUCTL, "query", "--fleet", fleet.url, "--credentials", saved))
        assert "--credentials" in line and ("spaces around" in line) == told


def test_commas_do_not_separate_labels(fleet: Fleet, tmp_path: Path) -> None:
    store, config = write(tmp_path / "empty.db"), tmp_path / "pmud.conf"
    words = PMUCTL, "push", "--store", store, "--state", tmp_path, "--config", config
    for labels in "role=web,zone=a", "role=web, zone=a":
        config.write_text(f"[Fleet]\nURL={fleet.url}\nLabels={labels}\n")
        assert f"{config}:3: Labels: 'role=web," in refusal(run(*words))
    config.write_text(f"[Fleet]\nURL={fleet.url}\nLabels=roles=web,db\n")
    assert "commas" in refusal(run(*words, "--label", "role=web, zone=a"))
    succeed(*words)


def test_following_reaches_back_to_what_has_arrived(fleet: Fleet) -> None:
    push_windows(fleet, 1200, 420, hostname=None)
    command = [str(PMUCTL), "query", "--follow", "--json", "--fleet", fleet.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        assert follower.stdout
        frame = follower.stdout.readline()
        follower.terminate()
    assert json.loads(frame)["samples"] == 1
    status = succeed(PMUCTL, "status", "--no-legend", "--fleet", fleet.url).stdout
    assert status.split()[0] == "-"


def test_nothing_reads_all_of_a_fleet_unasked(fleet: Fleet) -> None:
    push_windows(fleet, DAY)
    with serve(fleet.url) as server:
        assert server.url.endswith("&from=1h")
    # Only a search beyond --since could name the other build, and say when it was last seen.
    program = shutil.copy(PROGRAMS / "split", fleet.folder / "api")
    line = refusal(run(PMUCTL, "export", "--fleet", fleet.url, "--since", "1h",
                       "--format", "autofdo", "--binary", program))
    assert "lists the builds that ran" in line and "last seen" not in line


def test_a_clock_that_is_ahead_stretches_no_answer(fleet: Fleet) -> None:
    push_windows(fleet, 2400, -400 * DAY)
    words = PMUCTL, "query", "--json", "--since", "1h", "--by", "time", "--fleet", fleet.url
    answer = json.loads(succeed(*words).stdout)
    assert (answer["samples"], answer["step"]) == (1, 300)
    assert ["clock is ahead" in warning for warning in answer["warnings"]] == [True]
    assert json.loads(succeed(*words, "--until", "1min").stdout)["warnings"] == []
    assert "clock ahead" in succeed(PMUCTL, "status", "--fleet", fleet.url).stdout


def test_stray_rows_hide_no_days(fleet: Fleet) -> None:
    """A fleet's extent is read from the totals of its first and last days."""
    push_windows(fleet, 4 * DAY, 3 * DAY, 2 * DAY)
    for days in -9, 9:
        fleet.sql(f"INSERT INTO counts (day, part) SELECT today() + {days}, 'samples'")
        answer = succeed(PMUCTL, "query", "--json", "--fleet", fleet.url).stdout
        assert json.loads(answer)["samples"] == 3
