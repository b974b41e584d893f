"""Light clients for servers, so that a measurement shows the server's cost."""

import json
import os
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from suite.timing import Rows

SEND_IN_TURN = """
local requests, position = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local method, path, body = line:match("(%S+) (%S+) (.*)")
    requests[#requests + 1] = wrk.format(method, path, {["Content-Type"] = "application/json"}, body ~= "" and body or nil)
  end
end
function request() position = position % #requests + 1 return requests[position] end
local threads = {}
function setup(thread) threads[#threads + 1] = thread end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99), threads[1]:get("shed") or 0,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end
"""
# Reading each response slows wrk down, so only the overload does it.
COUNT_SHED = "shed = 0 function response(status) if status == 429 then shed = shed + 1 end end"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: str = ""


@dataclass(frozen=True)
class Rate:
    per_second: float
    """Of requests that succeeded."""
    p99_ms: float
    shed: int
    failed: int


def under_load(address: str, requests: Iterable[Request], clients: int, seconds: int, sheds: bool = False) -> Rate:
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder, "script.lua"), Path(folder, "requests")
        script.write_text(SEND_IN_TURN + (COUNT_SHED if sheds else ""))
        lines.write_text("".join(f"{each.method} {each.path} {each.body}\n" for each in requests))
        flags = ["--threads=1", f"--connections={clients}", f"--duration={seconds}s", "--timeout=60s"]
        output = subprocess.check_output(["wrk", *flags, f"--script={script}", f"http://{address}", "--", lines])
    total, microseconds, p99, shed, errors = map(int, output.splitlines()[-1].split())
    return Rate(max(0, total - errors) / microseconds * 1e6, p99 / 1000, shed, errors - shed)


class Http:
    def __init__(self, address: str) -> None:
        self.connection = HTTPConnection(address)

    def send(self, request: Request) -> Any:
        body = request.body.encode() or None
        self.connection.request(request.method, request.path, body, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(f"{request.method} {request.path} gave {response.status}: {answer[:500]!r}")
        return json.loads(answer)


class Postgres:
    """The simple query protocol. Values come as text."""

    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        self.exchange(b"", struct.pack("!HH", 3, 0) + b"user\0bench\0\0")

    def query(self, sql: str) -> Rows:
        return self.exchange(b"Q", sql.encode() + b"\0")

    def exchange(self, kind: bytes, content: bytes) -> Rows:
        self.socket.sendall(kind + struct.pack("!I", len(content) + 4) + content)
        rows = []
        while kind != b"Z":
            kind, length = struct.unpack("!cI", self.reader.read(5))
            content = self.reader.read(length - 4)
            if kind == b"E":
                raise RuntimeError(os.fsdecode(content))
            if kind == b"D":
                rows.append(cells(content))
        return rows


def cells(data_row: bytes) -> list[str | None]:
    values, offset = list[str | None](), 2
    while offset < len(data_row):
        (length,) = struct.unpack_from("!i", data_row, offset)
        start, offset = offset + 4, offset + 4 + max(0, length)
        values.append(None if length < 0 else data_row[start:offset].decode())
    return values
