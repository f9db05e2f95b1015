"""What hosts and people may do, and the statements that no server here can run.

chdb keeps no roles and runs nothing ON CLUSTER. So it only parses those statements, and enforces
the roles' grants as those of its one user.
"""

import hashlib
import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import parse_qs, urlsplit

import pytest

from fleet import CLUSTER, PASSWORD, TABLES, CurrentServer, DebianServer, Fleet, Server, SqlError
from harness import PMUCTL, SOURCE, pmuctl, refusal, run, succeed
from stores import EPOCH, clock, sample, window, write


@contextmanager
def parsing(engine: Server, statements: list[str]) -> Iterator[str]:
    """A URL where queries run, and changes are only added to `statements`, as the engine reads
    them."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            status, answer = 200, ""
            try:
                if query := parse_qs(urlsplit(self.path).query).get("query"):
                    answer = engine.sql(query[0])
                else:
                    line = f"formatQuerySingleLine(unhex('{body.encode().hex()}'))"
                    statements.append(engine.sql(f"SELECT {line} FORMAT Raw"))
            except SqlError as error:
                status, answer = 500, str(error)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer.encode())

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()


def statements_of(engine: Server, database: str, *layout: str) -> list[str]:
    statements: list[str] = []
    with parsing(engine, statements) as url:
        command = ["--json", "push", "--init", f"--fleet={url}?database={database}", *layout]
        answer = json.loads(succeed(PMUCTL, *command).stdout)
    assert answer["roles"] and not answer["warnings"]
    return [statement.strip() for statement in statements]


def become(server: CurrentServer, statements: list[str], role: str) -> None:
    """Restarts the engine with only that role's grants and settings."""
    grants = [re.fullmatch(f"((?:GRANT|REVOKE) .*) (?:TO|FROM) {role}", s) for s in statements]
    [profile] = [s for s in statements if s.startswith("CREATE SETTINGS") and s.endswith(role)]
    settings = re.findall(r"(\w+) = (\w+)( CONST)?", profile)
    rights = "".join(f"<query>{grant[1]}</query>" for grant in grants if grant)
    values = "".join(f"<{name}>{value}</{name}>" for name, value, _ in settings)
    fixed = "".join(f"<{name}><const/></{name}>" for name, _, const in settings if const)
    server.kill()
    server.set_user(f"<grants>{rights}</grants>", f"{values}<constraints>{fixed}</constraints>")
    server.start()


def recent_store(store: Path) -> Path:
    first = (int(time.time()) - 3600 - EPOCH) // 300 * 30
    return write(store, *(window(first + i, clock(sample("main parse", 5))) for i in (0, 60)))


def push(fleet: Fleet, store: Path, *flags: object) -> None:
    pmuctl(store, "push", "--fleet", fleet.url, "--state", fleet.folder / "state", *flags)


def samples_in_parse(fleet: Fleet, *flags: object) -> int:
    command = ["--json", "query", "--symbol", "parse", "--since", "1d", "--by", "host"]
    answer = json.loads(succeed(PMUCTL, *command, "--fleet", fleet.url, *flags).stdout)
    return int(answer["rows"][0]["samples"])


def test_a_current_engine_parses_the_replicated_layout(current_server: list[Server]) -> None:
    statements = statements_of(current_server[0], "parsed", "--cluster", CLUSTER, "--replicated")
    [local] = [each for each in statements if f" ON CLUSTER {CLUSTER}" not in each]
    assert local.startswith("INSERT INTO parsed.fleet")
    engine = "ReplicatedReplacingMergeTree('/clickhouse/tables/{shard}/parsed/{table}', '{replica}'"
    for text in (engine, "ENGINE = Distributed", "MODIFY TTL"):
        assert sum(text in each for each in statements) == len(TABLES)


def test_roles_that_cannot_be_created_are_a_warning(current_fleet: Fleet) -> None:
    answer = current_fleet.init()
    assert not answer["roles"] and "access management" in answer["warnings"][0]


@pytest.mark.parametrize("cluster", [True, pytest.param(False, marks=pytest.mark.long)])
def test_hosts_only_write_and_people_only_read(cluster: bool, store: Path) -> None:
    with ExitStack() as stack:
        server = CurrentServer(stack)
        server.start()
        fleet = Fleet([server], store.parent)
        layout = ["--cluster", CLUSTER] if cluster else []
        fleet.init(*layout)
        made = statements_of(server, "other", *(layout + ["--replicated"] if cluster else []))
        statements = [
            each.replace("other", fleet.database).replace(f" ON CLUSTER {CLUSTER}", "")
            for each in made
        ]

        become(server, statements, f"{fleet.database}_host")
        push(fleet, recent_store(store))
        for statement in (
            *(f"SELECT id FROM {table}" for table in TABLES[1:]),
            "SELECT count() FROM counts",
            "INSERT INTO counts (version) SELECT 1",
            "INSERT INTO counts (received) SELECT now()",
            "INSERT INTO fleet SELECT 9, 1, 1, 1",
            "TRUNCATE TABLE counts",
        ):
            with pytest.raises(SqlError, match="ACCESS_DENIED"):
                fleet.sql(statement)

        become(server, statements, f"{fleet.database}_reader")
        assert samples_in_parse(fleet) == 10
        for statement in ("INSERT INTO hosts (id) SELECT 1", "DROP TABLE counts"):
            with pytest.raises(SqlError, match="ACCESS_DENIED|READONLY"):
                fleet.sql(statement)


def test_the_users_for_an_old_server(store: Path) -> None:
    users = (SOURCE / "schema/clickhouse/users.xml").read_text()
    users = re.sub(r"\w+_PASSWORD_SHA256", hashlib.sha256(PASSWORD.encode()).hexdigest(), users)
    with ExitStack() as stack:
        server = DebianServer(stack)
        fleet = Fleet([server], store.parent)
        server.add("users", users.replace(">pmud</database>", f">{fleet.database}</database>"))
        server.start()
        fleet.init()
        as_reader = ["--credentials", fleet.credentials("pmud_reader")]
        command = ["--store", recent_store(store), "push", "--fleet", fleet.url, *as_reader]
        assert "grants" in refusal(run(PMUCTL, *command, "--state", store.parent / "state"))
        push(fleet, store, "--credentials", fleet.credentials("pmud_host"))
        assert samples_in_parse(fleet, *as_reader) == 10
        with pytest.raises(SqlError, match="Access denied"):
            server.sql("SELECT 1 FROM default.other", user="pmud_reader", password=PASSWORD)
