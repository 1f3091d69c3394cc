"""Starts, loads and stops the servers that the scripts beside this measure."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("PLAUDIT_TOOLS", ROOT / ".tools"))
PLAUDIT = Path(os.environ.get("PLAUDIT_PROGRAM", ROOT / "target/release/plaudit"))
PEERS = {"redis": "redis-server=8", "valkey": "valkey-server=9"}
SERVER_CORE, LOAD_CORE = (str(core) for core in sorted(os.sched_getaffinity(0))[:2])


def install(peer: str) -> Path:
    """Gives the peer's server program, installing it from conda-forge if need be."""
    program = TOOLS / peer / "bin" / f"{peer}-server"
    if not program.exists():
        conda = shutil.which("micromamba") or shutil.which("conda")
        if conda is None:
            raise SystemExit("micromamba or conda is needed to install Redis and Valkey")
        prefix = str(TOOLS / peer)
        create = [conda, "create", "-qy", "-p", prefix, "-c", "conda-forge", PEERS[peer]]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
    return program


def build() -> None:
    """PLAUDIT_PROGRAM names a build to measure instead."""
    command = "cargo build --release --quiet -p plaudit -p plaudit-benches --bins --examples"
    if "PLAUDIT_PROGRAM" not in os.environ:
        subprocess.run(command.split(), cwd=ROOT, check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


def show(value: float, unit: str) -> str:
    if unit == "/s":
        return f"{value / 1e6:.2f}M/s" if value >= 1e6 else f"{value / 1e3:.0f}k/s"
    digits = {"us": 0, "ms": 1, "B": 1, "MB": 0}.get(unit, 2)
    return f"{value:.{digits}f}{'' if unit == 'x' else ' '}{unit}"


class Server:
    """Plaudit or a peer, pinned to one core, with a data directory of its own."""

    def __init__(
        self, name: str, layout: str = "plaudit", *flags: str, port: int = 0, waits: bool = True
    ) -> None:
        self.layout = layout
        self.dir = Path(tempfile.mkdtemp(prefix="bench-", dir=ROOT / "target"))
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        if name == "plaudit":
            program = [str(PLAUDIT), "serve", "--listen", self.address]
            program += [] if "--http" in flags else ["--http", "off"]
        else:
            program = [str(install(name)), "--bind", "127.0.0.1", "--port", str(self.port)]
            program += ["--appendonly", "yes", "--appendfsync", "always"]
            # No rewrites: they would slow the peer, and hide how much it logs.
            program += ["--save", "", "--auto-aof-rewrite-percentage", "0"]
        self.command = ["taskset", "-c", SERVER_CORE, *program, "--dir", str(self.dir), *flags]
        self.spawn()
        if waits:
            self.await_answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.dir)
        os.sync()

    def spawn(self) -> None:
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command, stdout=quiet, stderr=quiet)

    def await_answer(self) -> None:
        while self.process.poll() is None:
            try:
                if self.ask("PING").startswith("+PONG"):
                    return
            except ConnectionError:
                pass
            time.sleep(0.005)
        raise SystemExit(f"{' '.join(self.command)} exited")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> float:
        """Returns the seconds until the server answers again."""
        self.kill()
        os.sync()
        started = time.perf_counter()
        self.spawn()
        self.await_answer()
        return time.perf_counter() - started

    def ask(self, line: str) -> str:
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"{line}\r\n".encode())
            return connection.recv(1 << 16).decode()

    def snapshot(self) -> None:
        if self.layout == "plaudit":
            if not self.ask("SNAPSHOT").startswith("+OK"):
                raise SystemExit("the snapshot failed")
            return
        self.ask("BGREWRITEAOF")
        while "aof_rewrite_in_progress:1" in self.ask("INFO persistence"):
            time.sleep(0.1)

    def tool(self, arguments: str) -> list[str]:
        """A subcommand that talks to this server, on the other core."""
        name, *rest = arguments.split()
        return ["taskset", "-c", LOAD_CORE, str(PLAUDIT), name, "--addr", self.address, *rest]

    def begin_bench(self, arguments: str) -> subprocess.Popen[bytes]:
        command = self.tool(f"bench --json --layout {self.layout} {arguments}")
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    def bench(self, arguments: str) -> dict[str, float]:
        return finish_bench(self.begin_bench(arguments))

    def tasks(self, likes: int) -> float:
        program = [str(PLAUDIT.parent / "examples/tasks"), self.layout, self.address, str(likes)]
        return float(subprocess.check_output(["taskset", "-c", LOAD_CORE, *program]))

    def resident_bytes(self) -> int:
        return self.status("VmRSS:")

    def peak_bytes(self) -> int:
        return self.status("VmHWM:")

    def status(self, field: str) -> int:
        words = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return int(words[words.index(field) + 1]) * 1024

    def log_bytes(self) -> int:
        return self.bytes_in("wal" if self.layout == "plaudit" else "appendonlydir")

    def bytes_in(self, subdirectory: str) -> int:
        return sum(file.stat().st_size for file in (self.dir / subdirectory).iterdir())

    def likes(self) -> int:
        """How many likes Plaudit holds: fewer than were sent, since some repeat."""
        return int(self.ask("KINDS").split()[-1].removeprefix(":"))


def finish_bench(bench: subprocess.Popen[bytes]) -> dict[str, float]:
    output, _ = bench.communicate()
    if bench.returncode != 0:
        raise SystemExit("the load generator failed")
    result: dict[str, float] = json.loads(output)
    return result
