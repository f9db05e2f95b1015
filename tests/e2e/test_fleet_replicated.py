"""Two shards of two replicas each, kept alike by ZooKeeper."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Iterator

import pytest

from fleet import CLUSTER, TABLES, DebianServer, Fleet, Process, reserve_port, start_all
from harness import PATIENCE, PMUCTL, refusal, run, succeed, wait_until
from test_fleet_schema import add_blocks, add_days, ages_in, engines

ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")

pytestmark = pytest.mark.long


def serves(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(b"srvr")
        return b"Mode: standalone" in connection.makefile("rb").read()


def start_zookeeper(stack: ExitStack) -> int:
    if not ZOOKEEPER.exists():
        pytest.skip("needs zookeeper: contrib/install-packages long")
    keeper = Process(stack)
    (keeper.folder / "zoo.cfg").write_text(
        f"dataDir={keeper.folder}\nclientPortAddress=127.0.0.1\nclientPort={keeper.port}\n"
        "admin.enableServer=false\nforceSync=no\n"
    )
    keeper.command = [
        "java", "-Xmx256m", "-Djava.net.preferIPv4Stack=true", "-cp", ZOOKEEPER,
        "org.apache.zookeeper.server.ZooKeeperServerMain", keeper.folder / "zoo.cfg",
    ]
    keeper.start()
    # ClickHouse 18.16 crashes on an ON CLUSTER that comes before it has reached ZooKeeper.
    wait_until(lambda: serves(keeper.port), "ZooKeeper serves")
    return keeper.port


@pytest.fixture
def replicated(tmp_path: Path) -> Iterator[Fleet]:
    with ExitStack() as stack:
        keeper = start_zookeeper(stack)
        servers = [DebianServer(stack) for _ in range(4)]
        replicas = [
            f"<replica><host>127.0.0.1</host><port>{server.tcp_port}</port></replica>"
            for server in servers
        ]
        shards = "".join(
            f"<shard><internal_replication>true</internal_replication>{''.join(pair)}</shard>"
            for pair in (replicas[:2], replicas[2:])
        )
        for number, server in enumerate(servers):
            server.add("config", f"""<yandex>
                <remote_servers><{CLUSTER}>{shards}</{CLUSTER}></remote_servers>
                <zookeeper><node><host>127.0.0.1</host><port>{keeper}</port></node></zookeeper>
                <distributed_ddl><path>/clickhouse/ddl</path></distributed_ddl>
                <macros><shard>{number // 2}</shard><replica>r{number % 2}</replica></macros>
                <interserver_http_host>127.0.0.1</interserver_http_host>
                <interserver_http_port>{reserve_port(stack)}</interserver_http_port>
                </yandex>""")
        start_all(servers)
        yield Fleet(servers, tmp_path)


def init(fleet: Fleet, server: int, *flags: str) -> Any:
    command = ["push", "--init", "--fleet", fleet.urls[server], "--cluster", CLUSTER]
    return json.loads(succeed(PMUCTL, "--json", *command, "--replicated", *flags).stdout)


def test_a_replicated_cluster(replicated: Fleet) -> None:
    fleet, everywhere = replicated, range(4)

    def all_say(query: str, answer: int) -> None:
        wait_until(lambda: all(fleet.number(query, i) == answer for i in everywhere), query)

    assert "add --replicated" in refusal(run(PMUCTL, *fleet.init_arguments()))
    made = init(fleet, 0)
    all_say("SELECT max(id) FROM fleet", int(made["fleet_id"], 16))
    for server in everywhere:
        found = engines(fleet, server)
        assert {found[f"{name}_local"] for name in TABLES} == {"ReplicatedReplacingMergeTree"}
    assert "another layout" in refusal(run(PMUCTL, *fleet.init_arguments()))

    today = add_days(fleet, [12, 40])
    all_say("SELECT count() FROM hosts_local", 2)
    again = init(fleet, 3, "--keep", "10d")
    assert (again["fleet_id"], again["dropped_partitions"]) == (made["fleet_id"], len(TABLES) + 1)
    all_say("SELECT argMax(keep_days, revision) FROM fleet", 10)
    all_say("SELECT count() FROM counts_local", 0)
    all_say("SELECT count() FROM hosts_local", 1)
    assert ages_in(fleet, "hosts", today) == [12]

    for server, windows in enumerate((10, 30, 20, 30)):
        add_blocks(fleet, today, windows, server)
    all_say("SELECT sum(windows) FROM counts_local FINAL", 60)
    fleet.servers[2].kill()
    assert fleet.number("SELECT sum(windows) FROM counts FINAL") == 120
    add_blocks(fleet, today, 40)
    fleet.servers[2].start()
    all_say("SELECT sum(windows) FROM counts_local FINAL", 80)
