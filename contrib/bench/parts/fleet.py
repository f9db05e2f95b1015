"""A simulated fleet on local ClickHouse servers: queries, and bytes sent and stored."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import MB, SOURCE, Bench, Failure, Options

HOUR, DAY = 3600, 86400
BLOCKS_AN_HOUR = 12
STACKS = 2000
SITES = 2000
SENDERS = 2


def add_options(options: Options) -> None:
    for name, default, meaning in (
        ("hosts", 1000, "that send an hour each"),
        ("shards", 2, "servers on this machine"),
        ("day-hosts", 2, "that send a whole day, block by block"),
    ):
        options.add_argument(
            f"--fleet-{name}", type=int, default=default, metavar="N", help=meaning
        )
    options.add_argument(
        "--fleet-folder", type=Path, help="where the servers' data is kept, and found by later runs"
    )


def reserve_port(stack: ExitStack) -> int:
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def sql(url: str, statement: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, statement.encode()) as response:
        return str(response.read().decode().strip())


def wait_for(server: "subprocess.Popen[bytes]", url: str) -> None:
    while server.poll() is None:
        try:
            sql(url, "SELECT 1")
            return
        except OSError:
            time.sleep(0.2)
    raise Failure("A server did not start; contrib/install-packages test installs it")


def start_servers(stack: ExitStack, folder: Path, count: int) -> list[str]:
    ports = [(reserve_port(stack), reserve_port(stack)) for _ in range(count)]
    shards = ",".join(str(tcp) for _, tcp in ports)
    for shard, (http, tcp) in enumerate(ports):
        server = stack.enter_context(subprocess.Popen(
            [SOURCE / "contrib/fleet/server", "--no-init", f"--shards={shards}",
             f"--http-port={http}", f"--tcp-port={tcp}", folder / f"shard-{shard}"],
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        ))
        stack.callback(server.terminate)
        wait_for(server, f"http://127.0.0.1:{http}/")
    return [f"http://127.0.0.1:{http}/" for http, _ in ports]


@dataclass
class Fleet:
    bench: Bench
    servers: list[str]
    folder: Path
    database: str

    def __post_init__(self) -> None:
        urls = [f"{server}?database={self.database}" for server in self.servers]
        self.url = urls[0]
        cluster = ["--cluster=pmud"] if len(urls) > 1 else []
        self.bench.measure(self.bench.pmuctl, "push", "--init", *cluster,
                           *(f"--fleet={url}" for url in urls))

    def simulate(self, hosts: int, blocks: int, a_push: int, sites: int) -> Any:
        """What the simulator says, with the start and the bytes of all hosts."""
        program = self.bench.build / "contrib/bench/fleet/simulate-fleet"
        start = int(time.time()) // DAY * DAY - DAY + (DAY - blocks * HOUR // BLOCKS_AN_HOUR) // 2
        start -= start % HOUR
        facts = self.folder / f"{self.database}.json"
        if facts.exists():
            return json.loads(facts.read_text())

        def send(part: int) -> Any:
            first, end = (hosts * index // SENDERS for index in (part, part + 1))
            numbers = first, end - first, start, blocks, a_push, STACKS, sites
            result = subprocess.run([program, self.url, *map(str, numbers)], capture_output=True)
            if result.returncode != 0:
                raise Failure(f"The simulation failed: {result.stderr.decode().strip()}")
            return json.loads(result.stdout)

        with ThreadPoolExecutor(SENDERS) as pool:
            answers = list(pool.map(send, range(SENDERS)))
        sent = {**answers[0], "start": start, "bytes": sum(answer["bytes"] for answer in answers)}
        facts.write_text(json.dumps(sent))
        return sent

    def total(self, query: str) -> int:
        return sum(int(sql(server, query)) for server in self.servers)

    def settle(self) -> None:
        """Waits for the merges that the servers choose to make, and forces none."""
        calm = 0
        while calm < 15:
            calm = 0 if self.total("SELECT count() FROM system.merges") else calm + 1
            time.sleep(1)

    def stored(self, tables: str = "%") -> int:
        return self.total(
            "SELECT sum(bytes_on_disk) FROM system.parts"
            f" WHERE active AND database = '{self.database}' AND table LIKE '{tables}'"
        )


def time_queries(fleet: Fleet, sent: Any) -> None:
    bench = fleet.bench
    query = bench.pmuctl, "query", "--fleet", fleet.url, "--since", f"@{sent['start']}"
    for whose, name in ("one service's", sent["own"]), ("every service's", sent["common"]):
        cost = bench.median(*query, "--symbol", name)
        answer = json.loads(bench.measure(*query, "--symbol", name, "--json").output)
        bench.figure(f"query --symbol, {whose} function", cost.seconds, "s", at_most=2)
        bench.figure("  its share of the samples",
                     100 * answer["samples"] / answer["scope_samples"], "%")
        bench.figure("  pmuctl's peak memory", cost.peak_bytes / MB, "MB")
    for words in ("--by", "host"), ("--label", "service=service0"), ():
        cost = bench.median(*query, *words, runs=3 if words else 1)
        bench.figure(" ".join(("query", *words)), cost.seconds, "s")
        bench.figure("  pmuctl's peak memory", cost.peak_bytes / MB, "MB")


def measure_hour(fleet: Fleet) -> None:
    bench, hosts = fleet.bench, fleet.bench.options.fleet_hosts
    bench.heading(f"{hosts:,} hosts for an hour, on {len(fleet.servers)} shards of ClickHouse"
                  f" {sql(fleet.servers[0], 'SELECT version()')}")
    sent = fleet.simulate(hosts, BLOCKS_AN_HOUR, BLOCKS_AN_HOUR, 0)
    fleet.settle()
    rows = sql(fleet.url, "SELECT sum(length(samples.count)) FROM counts WHERE part = 'samples'")
    bench.figure("Rows of call stacks", int(rows))
    bench.figure("Distinct stacks", int(sql(fleet.url, "SELECT uniqExact(id) FROM stacks")))
    bench.figure("Sent by a host in this first hour", sent["bytes"] / hosts / MB, "MB")
    bench.figure("Stored for a host, times 24", 24 * fleet.stored() / hosts / MB, "MB a day")
    bench.figure("  of that, counts", 24 * fleet.stored("counts%") / hosts / MB, "MB a day")
    time_queries(fleet, sent)


def measure_day(fleet: Fleet, what: str, sites: int) -> None:
    bench, hosts = fleet.bench, fleet.bench.options.fleet_day_hosts
    bench.heading(f"{hosts} hosts that share no service, for a day, with {what}")
    sent = fleet.simulate(hosts, 24 * BLOCKS_AN_HOUR, 1, sites)
    fleet.settle()
    bench.figure("Sent by a host", sent["bytes"] / hosts / MB, "MB a day")
    bench.figure("Stored for a host", fleet.stored() / hosts / MB, "MB a day")


def run(bench: Bench) -> None:
    options = bench.options
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="pmud-bench-fleet-"))
        # Started by root a server runs as nobody, who must reach its folder.
        Path(scratch).chmod(0o755)
        folder = (options.fleet_folder or Path(scratch)).resolve() / (
            f"{options.fleet_hosts}-{options.fleet_day_hosts}-hosts-{options.fleet_shards}-shards"
        )
        servers = start_servers(stack, folder, options.fleet_shards)
        measure_hour(Fleet(bench, servers, folder, "hour"))
        measure_day(Fleet(bench, servers, folder, "stacks"), "call stacks", 0)
        measure_day(Fleet(bench, servers, folder, "streams"), "all three streams", SITES)
