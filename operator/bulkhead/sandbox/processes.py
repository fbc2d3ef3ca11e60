"""The sandbox's processes, which outlive the command that started them.

Each is recorded in a file by its id and the moment it began, so any later command can find it, and an id that the
system has since given to another process is never signalled.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from bulkhead.errors import BulkheadError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Process:
    name: str
    record: Path
    log: Path

    def start(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        if self.running:
            raise BulkheadError(f"{self.name} is already running. Stop it first.")
        # Ctrl-C reaches only the main thread, so it cannot fall between starting a process and recording it.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self._spawn, [str(argument) for argument in command], dict(env or {})).result()

    def start_again(self) -> None:
        record = json.loads(self.record.read_text())
        self.start(record["command"], record["env"])

    @property
    def command(self) -> list[str]:
        return list(json.loads(self.record.read_text())["command"])

    @property
    def pid(self) -> int | None:
        """None once it has ended."""
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            record = json.loads(self.record.read_text())
            found = psutil.Process(record["pid"])
            # A killed process is a zombie as soon as its first thread ends, while the others still hold its ports.
            alive = found.status() != psutil.STATUS_ZOMBIE or found.num_threads() > 1
            if alive and abs(_began(found) - record["began"]) < 1.5:
                return found.pid
        return None

    @property
    def running(self) -> bool:
        return self.pid is not None

    def send(self, number: signal.Signals) -> None:
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop(self, grace: float = 20) -> None:
        """SIGTERM, then SIGKILL if that was not enough."""
        self.send(signal.SIGTERM)
        self.resume()
        if not wait(lambda: not self.running, grace):
            self.kill()

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        if not wait(lambda: not self.running, 30):
            raise BulkheadError(f"{self.name} (process {self.pid}) does not end, even after SIGKILL.")

    def pause(self) -> None:
        self.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.send(signal.SIGCONT)

    def tail(self, lines: int = 15) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 2000 * lines))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])

    def _spawn(self, command: list[str], env: dict[str, str]) -> None:
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                env=os.environ | env,
                cwd=self.record.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        record = {"pid": child.pid, "began": _began(psutil.Process(child.pid)), "command": command, "env": env}
        draft = self.record.with_suffix(".new")
        draft.write_text(json.dumps(record))
        draft.replace(self.record)
        threading.Thread(target=child.wait, daemon=True).start()


def wait(condition: Callable[[], object], timeout: float) -> bool:
    """Whether the condition came true in time."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > timeout:
            return False
        time.sleep(min(0.02 + waited / 10, 0.2))
    return True


def free_port() -> int:
    """A loopback port, left in TIME_WAIT: a server can still bind it, but no sandbox starting beside us is given it."""
    with socket.create_server((LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def _began(process: psutil.Process) -> float:
    """Counted from boot, so that setting the clock does not change it."""
    return process.create_time() - psutil.boot_time()
