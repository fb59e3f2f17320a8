"""Runs a temporary writ server for a test."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from writ._client import Client
from writ._tool import ToolLike
from writ._worker import Worker

__all__ = ["Server", "start_writ"]

_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 5.0
_READINESS_INTERVAL = 0.01


class Server:
    """A running writ server."""

    def __init__(self, url: str, command: list[str], exit_stack: contextlib.ExitStack) -> None:
        self.url = url
        self._command = command
        self._exit_stack = exit_stack

    def run_command(self, *args: str) -> str:
        """Runs a writ command as the operator, such as run_command("approve", operation_id), and returns its standard output."""
        process = subprocess.run([*self._command, *args], capture_output=True, encoding="utf-8", env=_build_environment(), check=False)
        if process.returncode != 0:
            raise RuntimeError(f"writ {' '.join(args)} exited with status {process.returncode}:\n{process.stdout}{process.stderr}")
        return process.stdout.strip()

    def connect_agent(self, subject: str, actor: str, *flags: str) -> Client:
        """Returns a client with which actor acts for subject. flags, such as --scope, are passed to writ token."""
        return Client(self.url, self.run_command("token", "--subject", subject, "--actor", actor, *flags))

    def connect_user(self, subject: str, *flags: str) -> Client:
        """Returns a client with a user token, which can approve. flags, such as --role, are passed to writ token."""
        return Client(self.url, self.run_command("token", "--subject", subject, "--person", *flags))

    def start_worker(self, upstream: str, workload: str, tools: Iterable[ToolLike]) -> Worker:
        """Serves tools as upstream, with a new token of workload, until the server stops."""
        client = Client(self.url, self.run_command("token", "--workload", workload, "--actor", workload))
        return self._exit_stack.enter_context(client.start_worker(upstream, tools))


@contextlib.contextmanager
def start_writ(config: str) -> Iterator[Server]:
    """Starts a server with the YAML text config on a free loopback port. On exit, it stops the server and removes its data.

    It runs the binary that WRIT_BIN names or, if that is not set, writ from PATH.
    """
    program_name = os.environ.get("WRIT_BIN") or "writ"
    program_path = shutil.which(program_name)
    if program_path is None:
        raise FileNotFoundError(f"{program_name!r} is not an executable: set WRIT_BIN to the writ binary, or add it to PATH")
    with contextlib.ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="writ-")))
        config_path, log_path, info_path = directory / "writ.yaml", directory / "writ.log", directory / "data" / "server.json"
        config_path.write_text(config, encoding="utf-8")
        command = [program_path, "--data", str(info_path.parent)]
        with log_path.open("wb") as log_file:
            serve_command = [*command, "serve", "--config", str(config_path), "--listen", "127.0.0.1:0"]
            process = subprocess.Popen(serve_command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, env=_build_environment())
        exit_stack.callback(_stop_process, process)
        deadline = time.monotonic() + _START_TIMEOUT
        while (url := _read_url(info_path)) is None:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"writ serve exited, or was not ready within {_START_TIMEOUT} s:\n{log_path.read_text('utf-8')}")
            time.sleep(_READINESS_INTERVAL)
        yield Server(url, command, exit_stack)


def _build_environment() -> dict[str, str]:
    """Returns the environment without the variables that would direct a command to another server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("WRIT_")}


def _read_url(info_path: Path) -> str | None:
    try:
        return str(json.loads(info_path.read_bytes())["url"])
    except (FileNotFoundError, ValueError):
        return None


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
