"""Answers a push as ClickHouse would, and prints who asked what. The guest has no http module."""

import re
import socket
import struct

DESCRIPTION = struct.pack("<BIQI", 1, 1, 7, 90)

with socket.create_server(("127.0.0.1", 8123)) as server:
    while True:
        with server.accept()[0] as link, link.makefile("rb") as stream:
            head = b"".join(iter(stream.readline, b"\r\n")).decode()
            length = re.search(r"Content-Length: (\d+)", head)
            stream.read(int(length[1]) if length else 0)
            table = re.search(r"INSERT\+INTO\+([a-z]+)", head)
            login = re.search(r"Authorization: Basic (\S+)", head)
            print(table[1] if table else "select", login[1] if login else "anonymous", flush=True)
            body = b"" if table else DESCRIPTION
            link.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
