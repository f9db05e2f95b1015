"""Stores with exactly the samples that a test describes, written through the library."""

import json
from pathlib import Path
from typing import Any

from harness import BUILD, succeed

MAKE_STORE = BUILD / "tests/unit/query/make-store"

# 2026-01-02 03:00:00 UTC, a Friday.
EPOCH = 1767322800

# Values of lib/profile/model.h and lib/store/store.h.
NATIVE, KERNEL, MARKER = 1, 2, 5
OTHER, CPU, BRANCHES, COUNTER = 0, 1, 2, 4
EVENTS, NANOSECONDS, CYCLES = 0, 1, 2
IN_KERNEL, IDLE, EXACT = 1, 2, 4
ABSENT, WHOLE, UNCHECKED, TRUNCATED = 0, 1, 2, 3
DAEMON, IMPORT = 0, 1

# The weight of a sample: 10 ms, at 100 Hz.
PERIOD = 10_000_000

Json = dict[str, Any]


def frame(name: str | None, path: str | None = "/usr/bin/api", **fields: Any) -> Json:
    usual = {"kind": NATIVE, "build_id": "ab12cd", "start": 0x1000, "address": 0x1010}
    return {**usual, "name": name, "path": path, **fields}


def sample(stack: str | list[Json], count: int, **fields: Any) -> Json:
    """A stack is frames from the root, or the names of functions in /usr/bin/api."""
    frames = [frame(name) for name in stack.split()] if isinstance(stack, str) else stack
    usual = {"pid": 10, "tid": 10, "comm": "api", "exe": "/usr/bin/api", "end": WHOLE}
    return {**usual, "stack": frames, "count": count, "weight": count * PERIOD, **fields}


def clock(*samples: Json, **fields: Any) -> Json:
    """The cpu stream of a machine without a PMU."""
    busy = sum(row["weight"] for row in samples if not row.get("flags", 0) & IDLE)
    usual = {"name": "cpu-clock", "stream": CPU, "unit": NANOSECONDS, "frequency": 100}
    return {**usual, "busy_usec": busy // 1000, "samples": samples, **fields}


def imported(name: str, *samples: Json, unit: int = CYCLES) -> Json:
    """An event of a capture, whose CPU time is unknown."""
    return {"name": name, "stream": OTHER, "unit": unit, "samples": samples}


def window(index: int, *events: Json, **fields: Any) -> Json:
    """Ten seconds, counted from EPOCH."""
    start = (EPOCH + 10 * index) * 1_000_000
    usual = {"start": start, "end": start + 10_000_000, "hostname": "web-17", "cpus": 16}
    return {**usual, "events": events, **fields}


def write(
    store: Path, *blocks: Json, kind: int = DAEMON, report: object = None, run_id: str = ""
) -> Path:
    """Adds a run. Lone surrogates in a name become the bytes that they stand for."""
    text = None if report is None else json.dumps(report, ensure_ascii=False)
    fields = {"id": run_id, "kind": kind, "report": text, "blocks": blocks}
    run = json.dumps(fields, ensure_ascii=False)
    succeed(MAKE_STORE, store, input=run, encoding="utf-8", errors="surrogateescape")
    return store
