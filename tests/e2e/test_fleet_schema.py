"""pmuctl push --init against real servers, and the script that starts one."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from fleet import (
    CLUSTER, SERVER_SCRIPT, TABLES, Fleet, Server, new_fleet, open_folder,
    reserve_port,
)
from harness import PATIENCE, PMUCTL, refusal, run, succeed

DAY = 86400


def refused(*arguments: object) -> str:
    return refusal(run(PMUCTL, "push", "--init", *arguments))


def engines(fleet: Fleet, shard: int = 0) -> dict[str, str]:
    query = f"SELECT name, engine FROM system.tables WHERE database = '{fleet.database}'"
    return dict(line.split("\t") for line in fleet.servers[shard].sql(query).splitlines())


def add_blocks(fleet: Fleet, day: int, windows: int = 30, shard: int = 0) -> None:
    fleet.sql(
        "INSERT INTO counts (day, block, windows) "
        f"SELECT toDate({day}), number, {windows} FROM numbers(4)",
        shard,
    )


def add_days(fleet: Fleet, ages: list[int]) -> int:
    """Rows in every table for each of those days before today, which is returned."""
    today = int(time.time()) // DAY
    for table in TABLES:
        fleet.sql(
            f"INSERT INTO {table} (day, {'block' if table == 'counts' else 'id'}) "
            f"SELECT toDate({today} - arrayJoin({ages})), number FROM numbers(2)"
        )
    return today


def ages_in(fleet: Fleet, table: str, today: int) -> list[int]:
    query = f"SELECT {today} - toInt32(day) AS age FROM {table} GROUP BY age ORDER BY age"
    return [int(row[0]) for row in fleet.rows(query)]


def test_init_again_changes_nothing_but_what_it_is_told(any_fleet: Fleet) -> None:
    first = any_fleet.init()
    assert (first["created"], first["keep_days"], first["schema_version"]) == (False, 90, 1)
    assert any_fleet.init("--keep", "2w") == first | {"keep_days": 14}
    add_blocks(any_fleet, int(time.time()) // DAY)
    assert any_fleet.init() == first | {"keep_days": 14}
    fleet_id = str(int(first["fleet_id"], 16))
    for shard in range(len(any_fleet.servers)):
        assert any_fleet.rows("SELECT * FROM fleet ORDER BY revision", shard) == [
            ["1", "1", fleet_id, "90"],
            ["2", "1", fleet_id, "14"],
        ]
    assert any_fleet.number("SELECT count() FROM counts") == 4


def test_a_block_sent_again_replaces_itself(any_fleet: Fleet) -> None:
    today = int(time.time()) // DAY
    any_fleet.stop_merges()
    for shard, windows in ((0, 10), (-1, 30), (0, 20)):
        add_blocks(any_fleet, today, windows, shard)
    assert any_fleet.number("SELECT count() FROM counts") == 12
    assert any_fleet.rows("SELECT count(), sum(windows) FROM counts FINAL") == [["4", "120"]]
    any_fleet.merge()
    assert any_fleet.rows("SELECT count(), sum(windows) FROM counts") == [["4", "120"]]
    assert any_fleet.number(f"SELECT count() FROM counts{any_fleet.local}") == (
        4 // len(any_fleet.servers)
    )


def test_days_expire_whole_and_entries_last(any_fleet: Fleet) -> None:
    by_itself = any_fleet.init("--keep", "10d")["expires_itself"]
    today = add_days(any_fleet, [10, 11, 13, 14])
    if by_itself:
        any_fleet.merge()
    else:
        any_fleet.init()
    if int(time.time()) // DAY != today:
        pytest.skip("midnight passed")
    assert ages_in(any_fleet, "counts", today) == [10]
    for table in TABLES[1:]:
        assert ages_in(any_fleet, table, today) == [10, 11, 13]


@pytest.mark.long
def test_a_new_expiry_applies_to_the_days_that_are_there(current_fleet: Fleet) -> None:
    """The engine takes a second or two for each table that has rows."""
    today = add_days(current_fleet, [5, 50, 80])
    for keep, ages in (("200d", [5, 50, 80]), ("60d", [5, 50])):
        current_fleet.init("--keep", keep)
        current_fleet.merge()
        assert [ages_in(current_fleet, table, today) for table in TABLES] == [ages] * len(TABLES)
        assert current_fleet.number(
            "SELECT max(toInt32(toDate(delete_ttl_info_max, 'UTC')) - toInt32(max_date)) "
            "FROM system.parts WHERE database = currentDatabase() AND table = 'counts' AND active"
        ) == int(keep[:-1]) + 1


def test_an_old_server_is_said_to_lack_expiry_and_roles(fleet: Fleet) -> None:
    add_days(fleet, [200])
    said = " ".join(succeed(PMUCTL, *fleet.init_arguments()).stdout.split())
    assert "Dropped 8 expired partitions." in said
    assert "run this command daily" in said and "no roles" in said


def test_layouts_do_not_mix(fleet: Fleet, sharded_fleet: Fleet) -> None:
    before = engines(fleet), engines(sharded_fleet)
    assert before[0] == {"fleet": "MergeTree"} | {name: "ReplacingMergeTree" for name in TABLES}
    assert {before[1][name] for name in TABLES} == {"Distributed"}
    both = [f"--fleet={server.url}?database={fleet.database}" for server in sharded_fleet.servers]
    assert "counts is ReplacingMergeTree" in refused("--cluster", CLUSTER, *both)
    for layout in ([], ["--cluster", "other"], ["--cluster", CLUSTER, "--replicated"]):
        assert "has another layout" in refused("--fleet", sharded_fleet.url, *layout)
    assert (engines(fleet), engines(sharded_fleet)) == before


def test_a_cluster_needs_all_its_servers(two_shards: list[Server], tmp_path: Path) -> None:
    with new_fleet(two_shards, tmp_path, init=False) as fleet:
        first = ["--fleet", fleet.url, "--cluster"]
        assert "has no cluster other" in refused(*first, "other")
        assert "has 2 servers, not 1" in refused(*first, CLUSTER)
        assert "same database" in refused(*first, CLUSTER, "--fleet", two_shards[1].url)
        two_shards[1].kill()
        assert "No answer" in refused(*first, CLUSTER, "--fleet", fleet.urls[1])
        assert engines(fleet) == {}
        two_shards[1].start()

        alias = fleet.url.replace("/?", "?")
        assert "Only 1 of the 2 servers" in refused(*first, CLUSTER, "--fleet", alias)
        assert fleet.number("SELECT count() FROM fleet") == 0
        made = fleet.init()
        assert made["created"]

        two_shards[1].sql(f"DROP DATABASE {fleet.database}")
        again = fleet.init()
        assert again["fleet_id"] == made["fleet_id"]
        assert "joins the fleet empty" in again["warnings"][0]

        fleet.sql("INSERT INTO fleet SELECT 2, 1, 7, 90", shard=1)
        assert "different fleets" in refused(*first, CLUSTER, "--fleet", fleet.urls[1])


def test_tables_of_others_and_of_newer_versions_stay(any_fleet: Fleet) -> None:
    any_fleet.sql("INSERT INTO fleet SELECT 2, 2, 7, 90")
    assert "version 2" in refusal(run(PMUCTL, *any_fleet.init_arguments()))
    any_fleet.sql("DROP TABLE fleet")
    assert "is not pmud's" in refusal(run(PMUCTL, *any_fleet.init_arguments()))
    assert "fleet" not in engines(any_fleet)


def test_init_needs_a_user_who_may(one_server: list[Server], tmp_path: Path) -> None:
    with new_fleet(one_server, tmp_path, init=False) as fleet:
        command = ["--fleet", fleet.url, "--credentials"]
        assert "--credentials" in refused(*command, fleet.credentials("writer", "wrong"))
        assert "grants" in refused(*command, fleet.credentials("reader"))
        assert fleet.init("--credentials", fleet.credentials("writer"))["created"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--keep", "90"], "whole days"),
        (["--keep", "0d"], "whole days"),
        (["--keep", "3651d"], "whole days"),
        (["--keep", "soon"], "--keep"),
        (["--replicated"], "needs --cluster"),
        (["--cluster", "a'b"], "letters, digits"),
        (["--cluster", "a", "--fleet={}"], "twice"),
        (["--fleet={}b"], "needs --cluster"),
        (["--cluster", "a", "--replicated", "--fleet={}b"], "give one --fleet"),
    ],
)
def test_bad_options(arguments: list[str], message: str) -> None:
    with ExitStack() as stack:
        url = f"http://127.0.0.1:{reserve_port(stack)}/"
        assert message in refused("--fleet", url, *(word.format(url) for word in arguments))


@pytest.mark.usefixtures("one_server")
def test_the_script_serves_a_fleet_until_interrupted() -> None:
    with ExitStack() as stack:
        folder, port = open_folder(stack), reserve_port(stack)
        command = [SERVER_SCRIPT, f"--http-port={port}", f"--tcp-port={reserve_port(stack)}"]
        (folder / "notes").touch()
        assert "holds other files" in refusal(run(*command, folder))
        assert "not a port" in refusal(run(*command, "--shards=1,x", folder / "new"))

        server = stack.enter_context(subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command), folder / "new"],
            stdout=subprocess.PIPE, text=True, env=os.environ | {"PMUCTL": str(PMUCTL)},
        ))
        stack.callback(server.kill)
        assert server.stdout
        assert server.stdout.readline().startswith("Created the database pmud")
        assert any(f"query --fleet http://127.0.0.1:{port}" in line for line in server.stdout)
        assert "Uid:\t0\t" not in Path(f"/proc/{server.pid}/status").read_text()
        assert "is in use" in refusal(run(*command, folder / "new"))
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == 0
