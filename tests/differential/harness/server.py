"""A `serve` process, with a client for each of its protocols."""

import http.client
import json
import math
import subprocess
from typing import Any

import psycopg

from harness.program import QUERY_TIMEOUT_SECONDS, Program, QueryError, Rows, parse_rows, stop_process

CLIENT_TIMEOUT_SECONDS = QUERY_TIMEOUT_SECONDS + 10


def encode_json_parameter(value: Any) -> Any:
    """JSON has no number for NaN or an infinity, so they are sent as text."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


class Server:
    """Starts on first use, and again after a lost connection."""

    http_connection: http.client.HTTPConnection
    postgres_connection: psycopg.Connection[tuple[Any, ...]]

    def __init__(self, program: Program) -> None:
        self.program = program
        self.process: subprocess.Popen[bytes] | None = None

    def ensure_started(self) -> None:
        if self.process:
            return
        flags = ["--listen=127.0.0.1:0", "--postgres=127.0.0.1:0", f"--timeout={QUERY_TIMEOUT_SECONDS}s"]
        self.process = self.program.start("serve", *flags)
        assert self.process.stdout
        http_port, postgres_port = (int(self.process.stdout.readline().rpartition(b":")[2]) for _ in range(2))
        self.http_connection = http.client.HTTPConnection("127.0.0.1", http_port, timeout=CLIENT_TIMEOUT_SECONDS)
        self.postgres_connection = psycopg.connect(
            host="127.0.0.1", port=postgres_port, user="tester", autocommit=True, cursor_factory=psycopg.RawCursor
        )

    def query_over_http(self, sql: str, parameters: list[Any]) -> Rows:
        self.ensure_started()
        body = json.dumps({"sql": sql, "params": list(map(encode_json_parameter, parameters))}, default=str).encode()
        try:
            try:
                return self.post_query(body)
            except ConnectionError:
                # The server closes idle connections. If it has crashed, the second attempt fails too.
                self.http_connection.close()
                return self.post_query(body)
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise QueryError(f"HTTP connection lost: {error!r}") from error

    def post_query(self, body: bytes) -> Rows:
        self.http_connection.request("POST", "/v1/query", body)
        try:
            return parse_rows(self.http_connection.getresponse().read())
        except http.client.IncompleteRead as error:
            # A query that fails while streaming ends its JSON with the error, and then aborts the connection.
            self.http_connection.close()
            return parse_rows(error.partial)

    def query_over_postgres(self, sql: str, parameters: list[Any]) -> Rows:
        self.ensure_started()
        try:
            return self.postgres_connection.execute(sql, parameters).fetchall()
        except psycopg.Error as error:
            if self.postgres_connection.broken:
                self.close()
            raise QueryError(str(error)) from error

    def close(self) -> None:
        if self.process:
            stop_process(self.process)
            self.http_connection.close()
            self.postgres_connection.close()
        self.process = None
