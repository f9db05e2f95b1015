"""A proxy in front of a fleet's server, which fails as networks and servers do."""

import http.client
import re
import socket
import ssl
import threading
import urllib.parse
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable, Iterator

from fleet import Fleet
from harness import PATIENCE


class Relay(BaseHTTPRequestHandler):
    server: "Proxy"

    def forward(self, body: bytes) -> tuple[int, bytes]:
        link = http.client.HTTPConnection("127.0.0.1", self.server.target, timeout=PATIENCE)
        link.request("POST", self.path, body, {**self.headers, "Accept-Encoding": "identity"})
        response = link.getresponse()
        return response.status, response.read()

    def forward_half(self, body: bytes) -> None:
        head = f"POST {self.path} HTTP/1.1\r\n" + str(self.headers).replace("\n", "\r\n")
        with socket.create_connection(("127.0.0.1", self.server.target), PATIENCE) as link:
            link.sendall(head.encode() + body[: len(body) // 2])
            link.shutdown(socket.SHUT_WR)
            link.recv(1)

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        statement = urllib.parse.unquote_plus(self.path)
        if insert := re.search(r"INSERT INTO (\w+)", statement):
            self.server.inserts.append(insert[1])
        if self.server.trigger in statement and self.server.faults:
            self.server.faults.pop(0)(self, body)
        else:
            self.answer(*self.forward(body))

    def log_message(self, *_: Any) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    """Each of `faults` handles one request with `trigger`. Without an answer it hangs up."""

    def __init__(self, fleet: Fleet, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = fleet.servers[0].port
        self.trigger = "INSERT INTO counts"
        self.inserts: list[str] = []
        self.faults: list[Callable[[Relay, bytes], object]] = []
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server_port}/?database={fleet.database}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)


@contextmanager
def proxy_to(fleet: Fleet, tls: ssl.SSLContext | None = None) -> Iterator[Proxy]:
    with Proxy(fleet, tls) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def deliver(relay: Relay, body: bytes) -> None:
    relay.answer(*relay.forward(body))


def fail_late(relay: Relay, _: bytes) -> None:
    relay.answer(200, b"Code: 241. DB::Exception: Memory limit exceeded\n")
