"""Finds and runs the shardmill program."""

import os
import shutil
import subprocess
import sysconfig
import warnings
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa


class Error(Exception):
    """The program failed. The text is its message."""


def find() -> str:
    """The program of this installation comes before any other on PATH, since a venv need not be activated."""
    schemes = [sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")]
    folders = [*(sysconfig.get_path("scripts", scheme) for scheme in schemes), *os.get_exec_path()]
    wanted = os.environ.get("SHARDMILL_BINARY") or "shardmill"
    if found := shutil.which(wanted, path=os.pathsep.join(folders)):
        return found
    raise Error(f"cannot find the program {wanted}; install the shardmill wheel here, or set SHARDMILL_BINARY")


def flags(**values: object) -> list[str]:
    """A flag for each value that is not None. Joined by =, a value may begin with a dash."""
    texts = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    return [f"--{name}={text}" for name, text in texts.items() if text is not None]


def run(arguments: Sequence[str]) -> bytes:
    """Returns the standard output."""
    with _start(arguments, None) as process:
        try:
            output, notes = process.communicate()
        finally:
            process.kill()
    _conclude(process.returncode, notes)
    return output


def stream(arguments: Sequence[str], environment: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
    """The batches of the Arrow stream on the standard output. Closing the iterator stops the program."""
    with _start(arguments, environment) as process:
        assert process.stdout and process.stderr
        broken = None
        try:
            yield from pa.ipc.open_stream(process.stdout)
        except (OSError, pa.ArrowInvalid) as error:
            broken = error
        except BaseException:
            process.kill()
            raise
        # A stream that was cut between two batches looks whole, so only the exit status tells.
        notes = process.communicate()[1]
    _conclude(process.returncode, notes)
    if broken:
        raise broken


def _start(arguments: Sequence[str], environment: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
    command, pipe = [find(), *arguments], subprocess.PIPE
    try:
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
    except (OSError, ValueError) as error:
        raise Error(f"cannot run {command[0]}: {error}") from error


def _conclude(status: int, notes: bytes) -> None:
    lines = notes.decode(errors="replace").splitlines()
    if status:
        message = "\n".join(line.removeprefix("error: ") for line in lines)
        raise Error(message or f"shardmill ended with status {status}")
    for line in lines:
        warnings.warn(line.removeprefix("note: "), stacklevel=4)
