"""ClickHouse servers on loopback, and fleets on them.

A test takes `fleet` (one server), `sharded_fleet` (two shards), `current_fleet` (a current engine
behind an imitated HTTP interface) or `any_fleet` (each in turn), and gets a database of its own
that `pmuctl push --init` has set up. Servers last for the session.
"""

import itertools
import json
import shutil
import socket
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Iterator, Sequence

import pytest

from harness import PATIENCE, PMUCTL, SOURCE, succeed, wait_until

SERVER_SCRIPT = SOURCE / "contrib/fleet/server"
STAND_IN = SOURCE / "tests/clickhouse"
CLUSTER = "pmud"
TABLES = ("counts", "objects", "functions", "frames", "stacks", "tasks", "events", "hosts")

# "writer" may do anything, "reader" has readonly=2 and "strict" has readonly=1.
PASSWORD = "open: sesame"
PROFILES = {"writer": "default", "reader": "reader", "strict": "strict"}

ACCOUNTS = "".join(
    f"<{user}><password>{PASSWORD}</password><networks><ip>127.0.0.1</ip></networks>"
    f"<profile>{profile}</profile><quota>default</quota></{user}>"
    for user, profile in PROFILES.items()
)
LIMITS = "<max_memory_usage>2000000000</max_memory_usage><max_threads>2</max_threads>"
USERS = f"""<yandex><profiles>
<default>
  {LIMITS}
  <background_pool_size>2</background_pool_size>
  <background_schedule_pool_size>2</background_schedule_pool_size>
  <connect_timeout_with_failover_ms>30000</connect_timeout_with_failover_ms>
</default>
<reader><profile>default</profile><readonly>2</readonly></reader>
<strict><profile>default</profile><readonly>1</readonly></strict>
</profiles><users>{ACCOUNTS}</users></yandex>"""

database_numbers = itertools.count()


class SqlError(Exception):
    pass


def reserve_port(stack: ExitStack) -> int:
    """The kernel gives a bound port to nobody else, but lets a server that names it listen."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def open_folder(stack: ExitStack) -> Path:
    """Unlike pytest's folders, one that a server can reach after giving up root."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pmud-fleet-")))
    folder.chmod(0o755)
    return folder


class Process:
    """A program that listens on a port, and dies with the tests however they end."""

    def __init__(self, stack: ExitStack) -> None:
        self.folder = open_folder(stack)
        self.port = reserve_port(stack)
        self.command: list[object] = []
        self.process: subprocess.Popen[bytes] | None = None
        stack.callback(self.kill)

    def listens(self) -> bool:
        if not self.process or self.process.poll() is not None:
            logs = [path.read_text(errors="replace") for path in self.folder.rglob("*.log")]
            pytest.fail(f"{self.command[0]} ended: {' '.join(log[-2000:] for log in logs)}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def launch(self) -> None:
        if self.process:
            return
        with open(self.folder / "output.log", "wb") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *map(str, self.command)],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )

    def start(self) -> None:
        """Also after kill(), with the same port and data. Does nothing to one that runs."""
        self.launch()
        wait_until(self.listens, "the server listens")

    def kill(self) -> None:
        """With SIGKILL."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Server(Process):
    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/"

    def sql(self, statement: str, **parameters: object) -> str:
        """The answer, as tab-separated text unless the statement names a format."""
        query = urllib.parse.urlencode({"wait_end_of_query": 1, **parameters})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"{self.url}?{query}", statement.encode(), PATIENCE) as response:
                return str(response.read().decode(errors="replace"))
        except urllib.error.HTTPError as error:
            raise SqlError(error.read().decode(errors="replace")) from None


class DebianServer(Server):
    def __init__(self, stack: ExitStack) -> None:
        if not shutil.which("clickhouse-server", path="/usr/sbin:/usr/bin"):
            pytest.skip("needs clickhouse-server: contrib/install-packages test")
        super().__init__(stack)
        self.tcp_port = reserve_port(stack)
        self.command = [
            "env", "CLICKHOUSE=clickhouse-server", SERVER_SCRIPT, "--no-init",
            "--http-port", self.port, "--tcp-port", self.tcp_port, self.folder / "server",
        ]
        self.add("users", USERS)

    def add(self, kind: str, xml: str) -> None:
        """Sets the script's --users or --config, for the next start."""
        (self.folder / f"{kind}.xml").write_text(xml)
        self.command += [f"--{kind}", self.folder / f"{kind}.xml"]


class CurrentServer(Server):
    """It ignores credentials, and is the only shard of its cluster."""

    def __init__(self, stack: ExitStack) -> None:
        if not (STAND_IN / "node_modules/chdb").exists():
            pytest.skip("needs chdb: tests/clickhouse/install")
        super().__init__(stack)
        self.command = ["node", STAND_IN / "serve.js", self.port, self.folder]
        own = reserve_port(stack)  # by which the engine knows itself; nothing listens there
        (self.folder / "config.xml").write_text(
            f"""<clickhouse><users_config>{self.folder}/users.xml</users_config>
            <tcp_port>{own}</tcp_port><remote_servers><{CLUSTER}><shard><replica>
            <host>127.0.0.1</host><port>{own}</port>
            </replica></shard></{CLUSTER}></remote_servers></clickhouse>"""
        )
        self.set_user("<access_management>1</access_management>", LIMITS)

    def set_user(self, rights: str, settings: str) -> None:
        """Describes the one user, for the next start."""
        (self.folder / "users.xml").write_text(
            f"""<clickhouse><profiles><default>{settings}</default></profiles>
            <users><default><password/><profile>default</profile>{rights}</default></users>
            </clickhouse>"""
        )


def start_all(processes: Sequence[Process]) -> None:
    for process in processes:
        process.launch()
    for process in processes:
        process.start()


class Fleet:
    """A database on one server, or on all shards of a cluster."""

    def __init__(self, servers: Sequence[Server], folder: Path) -> None:
        self.servers = servers
        self.folder = folder
        self.database = f"test{next(database_numbers)}"
        self.urls = [f"{server.url}?database={self.database}" for server in servers]
        self.url = self.urls[0]
        self.local = "_local" if len(servers) > 1 else ""  # ends the names of tables with rows

    def init_arguments(self) -> list[str]:
        cluster = ["--cluster", CLUSTER] if self.local else []
        return ["push", "--init", *cluster, *(f"--fleet={url}" for url in self.urls)]

    def init(self, *arguments: object) -> Any:
        return json.loads(succeed(PMUCTL, "--json", *self.init_arguments(), *arguments).stdout)

    def sql(self, statement: str, shard: int = 0) -> str:
        return self.servers[shard].sql(statement, database=self.database, insert_distributed_sync=1)

    def rows(self, query: str, shard: int = 0) -> list[list[str]]:
        return [line.split("\t") for line in self.sql(query, shard).splitlines()]

    def number(self, query: str, shard: int = 0) -> int:
        return int(self.sql(query, shard))

    def on_each_table(self, statement: str) -> None:
        for server, table in itertools.product(self.servers, TABLES):
            server.sql(statement.format(f"{self.database}.{table}{self.local}"))

    def stop_merges(self) -> None:
        """Keeps every insert in a part of its own, until merge() or the server's restart."""
        self.on_each_table("SYSTEM STOP MERGES {}")

    def merge(self) -> None:
        self.on_each_table("SYSTEM START MERGES {}")
        self.on_each_table("OPTIMIZE TABLE {} FINAL")

    def credentials(self, user: str, password: str = PASSWORD) -> Path:
        """A file for --credentials. See PROFILES for the users."""
        path = self.folder / f"{user}.credentials"
        path.write_text(f"{user}:{password}\n")
        path.chmod(0o600)
        return path


@contextmanager
def new_fleet(servers: Sequence[Server], folder: Path, init: bool = True) -> Iterator[Fleet]:
    """Also for fixtures of a wider scope. A server that was killed runs again afterwards."""
    made = Fleet(servers, folder)
    try:
        if init:
            made.init()
        yield made
    finally:
        start_all(servers)
        for server in servers:
            server.sql(f"DROP DATABASE IF EXISTS {made.database}")


@pytest.fixture(scope="session")
def two_shards() -> Iterator[list[DebianServer]]:
    with ExitStack() as stack:
        servers = [DebianServer(stack), DebianServer(stack)]
        for server in servers:
            server.command += ["--shards", ",".join(str(each.tcp_port) for each in servers)]
        start_all(servers)
        yield servers


@pytest.fixture(scope="session")
def one_server(two_shards: list[DebianServer]) -> list[DebianServer]:
    """Being in a cluster does not keep a server from having databases of its own."""
    return two_shards[:1]


@pytest.fixture(scope="session")
def current_server() -> Iterator[list[CurrentServer]]:
    with ExitStack() as stack:
        server = CurrentServer(stack)
        server.start()
        yield [server]


@pytest.fixture
def current_fleet(current_server: list[Server], tmp_path: Path) -> Iterator[Fleet]:
    with new_fleet(current_server, tmp_path) as made:
        yield made


@pytest.fixture
def fleet(one_server: list[Server], tmp_path: Path) -> Iterator[Fleet]:
    with new_fleet(one_server, tmp_path) as made:
        yield made


@pytest.fixture
def sharded_fleet(two_shards: list[Server], tmp_path: Path) -> Iterator[Fleet]:
    with new_fleet(two_shards, tmp_path) as made:
        yield made


@pytest.fixture(scope="session", params=["one_server", "two_shards", "current_server"])
def any_servers(request: pytest.FixtureRequest) -> list[Server]:
    return list(request.getfixturevalue(request.param))


@pytest.fixture
def any_fleet(any_servers: list[Server], tmp_path: Path) -> Iterator[Fleet]:
    with new_fleet(any_servers, tmp_path) as made:
        yield made
