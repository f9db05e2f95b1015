"""Seeded stores of a few different hosts, with all three streams."""

import random
from pathlib import Path
from typing import Any

import pytest

from harness import PROGRAMS
from programs import build_id, symbols
from stores import (
    BRANCHES, CPU, CYCLES, EXACT, IN_KERNEL, KERNEL, NANOSECONDS, TRUNCATED, WHOLE, Json, frame,
    sample, write,
)

MEMORY = 3
RETURN = 1
CONDITIONAL, INDIRECT_CALL = 1, 5
LOAD, STORE = 1, 2
OP, BRANCH = 1, 2

PROGRAM = PROGRAMS / "split"
ODD = "x'); DROP TABLE counts; --\\\t%s{a:String}?"
BLOCKS = 12

# Name, labels, the cpu stream's event, its rate, and its weight for each nanosecond.
HOSTS = [
    ("web-1", ["role=web", "zone=a"], "cycles", 50, 3),
    ("web-2", ["role=web", "zone=b"], "cycles", 100, 2),
    ("db'1", ["role=db", "zone=a"], "cpu-clock", 20, 1),
]


def start_time(now: float) -> int:
    """Half an hour before a midnight of UTC, so that the blocks lie in two days."""
    return int(now - 3600) // 86400 * 86400 - 1800


def code(name: str | None, start: int, path: str = "/usr/bin/api", **fields: Any) -> Json:
    return frame(name, path, **{"start": start, "address": start + 16, **fields})


def functions(deployed: bool) -> list[Json]:
    """In the second half hour /usr/bin/api is another build."""
    api = {"build_id": "bb22" if deployed else "aa11"}
    libc = {"path": "/usr/lib/libc.so.6", "build_id": "cc33"}
    names = ["serve", "parse", "parse.cold", "_ZN4json5parseEPKc", "_ZN3VecixEm", ODD]
    try:
        real = {"path": str(PROGRAM), "build_id": build_id(PROGRAM)}
    except FileNotFoundError:
        pytest.skip("needs binutils")
    return [
        *(code(name, 0x1000 * (index + 2), **api) for index, name in enumerate(names)),
        code("malloc", 0x1000, **libc),
        code(None, 0x2000, size=64, **libc),
        code("main", symbols(PROGRAM)["main"], **real),
    ]


def task(rng: random.Random) -> Json:
    unit, comm = rng.choice([("api.service", "api"), ("api.service", ODD), ("cron.service", "sh")])
    return {"unit": unit, "cgroup": f"/system.slice/{unit}", "comm": comm, "uid": len(unit),
            "exe": "/usr/bin/api"}


def stack(rng: random.Random, known: list[Json], count: int, weight: int) -> Json:
    callers = [code("start", 0x100, "/usr/bin/launcher"), *rng.choices(known, k=rng.randrange(4))]
    in_kernel = rng.random() < 0.2
    leaf = code("schedule", 0x500, "[kernel]", kind=KERNEL) if in_kernel else rng.choice(known)
    return sample(
        [*({**caller, "frame_flags": RETURN} for caller in callers), leaf], count, **task(rng),
        weight=weight, flags=IN_KERNEL * in_kernel, end=rng.choice([WHOLE, WHOLE, TRUNCATED]),
    )


def site(rng: random.Random, function: Json) -> Json:
    return {**function, "address": function["start"] + 4 * rng.randrange(2)}


def row(rng: random.Random, *values: object) -> Json:
    return {**task(rng), "flags": rng.choice([0, EXACT, EXACT]), "values": values}


def branch_stream(rng: random.Random, known: list[Json]) -> Json:
    edges, ranges = [], []
    for _ in range(30):
        source, target = rng.choices(known, k=2)
        kind = INDIRECT_CALL if source["name"] == "serve" else CONDITIONAL
        count, missed = rng.randrange(10, 99), rng.randrange(10)
        edges.append(row(rng, site(rng, source), site(rng, target), kind, count, missed,
                         count - missed, 7 * count, count))
        last = {**source, "address": source["start"] + 4}
        ranges.append(row(rng, site(rng, source), last, count, 5 * count, count, 3, 0, 1))
    return {"name": "cycles:b", "stream": BRANCHES, "unit": CYCLES, "edges": edges,
            "ranges": ranges, "samples": [stack(rng, known, 5, 5000)]}


def memory_stream(rng: random.Random, known: list[Json]) -> Json:
    table = code("table", 0x9000, kind=6)
    accesses = [
        row(rng, site(rng, rng.choice(known)), table, 0, 0, rng.choice([LOAD, STORE]),
            rng.randrange(1, 8), 1, rng.randrange(3), rng.randrange(3), 1, 0, 8,
            latency, count, latency * count)
        for latency, count in ((rng.randrange(1, 16), rng.randrange(1, 9)) for _ in range(30))
    ]
    instructions = [
        row(rng, site(rng, rng.choice(known)), rng.choice([OP, OP | BRANCH]), 4, rng.randrange(99))
        for _ in range(10)
    ]
    return {"name": "ibs_op", "stream": MEMORY, "unit": CYCLES, "accesses": accesses,
            "instructions": instructions, "samples": [stack(rng, known, 7, 7000)]}


def write_host(folder: Path, number: int, start: int, labelled: bool = False) -> Path:
    """Its windows are five minutes long, so they tell time as finely as a fleet does."""
    name, labels, event, rate, speed = HOSTS[number]
    rng = random.Random(number)
    blocks = []
    for index in range(BLOCKS):
        known = functions(index >= BLOCKS // 2)
        counts = [rng.randrange(1, 200) for _ in range(25)]
        cpu = {
            "name": event, "stream": CPU, "unit": CYCLES if speed > 1 else NANOSECONDS,
            "frequency": rate, "busy_usec": sum(counts) * 10**6 // rate, "lost": number,
            "samples": [stack(rng, known, n, n * speed * 10**9 // rate) for n in counts],
        }
        hardware = [branch_stream(rng, known), memory_stream(rng, known)] if speed > 1 else []
        # The fleet has a gap, and one host joins late.
        if index != 3 and (number != 1 or index > 1):
            begin = (start + 300 * index) * 10**6
            blocks.append({
                "start": begin, "end": begin + 300 * 10**6, "hostname": name, "cpus": 8,
                "machine_id": f"{number:032x}", "labels": "\n".join(labels * labelled),
                "events": [cpu, *hardware],
            })
    folder.mkdir(exist_ok=True)
    return write(folder / f"{number}.db", *blocks)
