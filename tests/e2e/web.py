"""Running pmuctl web, and a store with something for each of its views."""

import http.client
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, NamedTuple
from urllib.parse import urlencode, urlsplit

from harness import PATIENCE, PMUCTL
from stores import EPOCH, Json, clock, sample, window, write

MARKUP = "<img src=x onerror=alert(1)>\"';\n\x1b[31m=&#"
THREAD = "<b>\"';\n\x1b[1m"

WINDOWS = 12
MIDDLE = EPOCH + 10 * WINDOWS // 2


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Server(NamedTuple):
    process: "subprocess.Popen[str]"
    store: Path
    url: str
    token: str

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)

    def request(self, path: str, method: str = "GET", **headers: str) -> Reply:
        connection = self.connect()
        connection.request(method, path, None, {"Authorization": f"Bearer {self.token}", **headers})
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        return reply

    def ask(self, route: str, *parameters: tuple[str, str], status: int = 200) -> Any:
        reply = self.request(f"/api/v1/{route}?{urlencode(parameters)}")
        assert reply.status == status, reply.body
        return json.loads(reply.body)


@contextmanager
def serve(store: Path | str, *flags: str) -> Iterator[Server]:
    """A text is a fleet's URL."""
    source = "--store" if isinstance(store, Path) else "--fleet"
    command = [str(PMUCTL), "web", "--json", source, str(store), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            answer = json.loads(process.stdout.readline())
            yield Server(process, Path(store), answer["url"], answer["token"])
        finally:
            process.terminate()
        assert process.stdout.read() == ""
        assert process.wait(PATIENCE) == 0


def deployment(store: Path) -> Path:
    """Two minutes of 10,000 samples a window, and from the middle on 2,000 more in parse."""

    def block(index: int) -> Json:
        api: Any = {"unit": "api.service", "container": "shop"}
        batch: Any = {"unit": "batch.service", "comm": THREAD, "pid": 20, "tid": 20}
        odd = sample("main odd", 1000, **batch)
        odd["stack"][1]["name"] = MARKUP
        rows = [
            sample("main serve parse", 2000 if index < WINDOWS // 2 else 4000, **api),
            sample("main serve render", 4000, **api),
            sample("main serve", 1000, **api),
            sample("main parse", 2000, **batch),
            odd,
        ]
        return window(index, clock(*rows), cpus=256)

    return write(store, *map(block, range(WINDOWS)))
