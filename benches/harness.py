"""What the benchmarks share: running collscope and its peers, and turning repeats into ratios."""

from __future__ import annotations

import argparse
import atexit
import fcntl
import json
import os
import pty
import select
import shutil
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
COLLSCOPE = os.environ.get("COLLSCOPE", str(ROOT / "target/release/collscope"))
SCRATCH = Path(tempfile.mkdtemp(prefix="collscope-bench-"))
PROFILE = SCRATCH / "profile.json"
TORCHRUN = [str(ROOT / "target/torch/bin/torchrun"), "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node"]
KIB, MIB = 1 << 10, 1 << 20
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)
os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")

# Nanoseconds by size in bytes.
Curve = dict[int, float]
Json = dict[str, Any]


def repeats(description: str | None, default: int) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repeats", type=int, default=default)
    return int(parser.parse_args().repeats)


def output_of(command: Sequence[str], env: dict[str, str] | None = None, statuses: Sequence[int] = (0,)) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode not in statuses:
        raise SystemExit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_peer(compiler: str, source: str, *flags: str) -> str:
    program = str(SCRATCH / Path(source).stem)
    output_of([compiler, "-O2", "-o", program, str(ROOT / "benches/peers" / source), *flags])
    return program


def build_faults() -> str:
    library = str(SCRATCH / "faults.so")
    output_of(["mpicc", "-O2", "-shared", "-fPIC", "-o", library, str(ROOT / "tests/faults/faults.c")])
    return library


def column(table: str, index: int = 1) -> Curve:
    """One column of a peer's table, whose rows start with the size."""
    rows = (line.split() for line in table.splitlines())
    return {int(row[0]): float(row[index]) for row in rows if row and row[0].isdigit()}


def saved_profile() -> Json:
    return dict(json.loads(PROFILE.read_text()))


def collscope(*arguments: str, env: dict[str, str] | None = None) -> Json:
    output_of([COLLSCOPE, "run", *arguments, "--output", str(PROFILE)], env)
    return saved_profile()


def curve(profile: Json, backend: str) -> Curve:
    return {case["bytes"]: case["time_ns"] for case in profile["cases"] if case["backend"] == backend}


def phase_curve(profile: Json, backend: str, phase: str) -> Curve:
    """The slowest rank's time in one phase."""
    cases = (case for case in profile["cases"] if case["backend"] == backend)
    return {case["bytes"]: max(part["time_ns"]) for case in cases for part in case["per_rank"]["phases"] if part["phase"] == phase}


class Terminal:
    """collscope in a pseudo-terminal."""

    def __init__(self, arguments: Sequence[str], columns: int = 120, rows: int = 36, folder: Path = SCRATCH) -> None:
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(1, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
            os.chdir(folder)
            os.environ.pop("NO_COLOR", None)
            os.execve(COLLSCOPE, [COLLSCOPE, *arguments], os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"})

    def read_until(self, wanted: Callable[[str], bool]) -> None:
        recent = b""
        while not wanted(recent.decode(errors="ignore")):
            if select.select([self.master], [], [], 0.2)[0]:
                recent = recent[-64:] + os.read(self.master, 1 << 16)

    def set_stalled(self, is_stalled: bool) -> None:
        with open(f"/proc/{self.pid}/fd/1", "wb", opener=lambda path, flags: os.open(path, flags | os.O_NOCTTY)) as screen:
            termios.tcflow(screen, termios.TCOOFF if is_stalled else termios.TCOON)

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def quit(self) -> None:
        self.type("q")
        try:
            self.read_until(lambda _: False)
        except OSError:
            os.waitpid(self.pid, 0)
            os.close(self.master)


class Stopwatch:
    def __init__(self) -> None:
        self.began = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self.began


def median_with_interval(values: Iterable[float]) -> str:
    """The median, with an approximate 95% interval from order statistics."""
    ordered = sorted(values)
    outside = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5))
    return f"{statistics.median(ordered):.3f} ({ordered[outside]:.3f} to {ordered[-1 - outside]:.3f})"


def ratio(tops: Sequence[Curve], bottoms: Sequence[Curve], sizes: Iterable[int] | None = None) -> str:
    """Per repeat, the geometric mean over sizes of top over bottom. Pairing neighbouring runs cancels slow drift."""
    chosen = list(sizes or tops[0])
    return median_with_interval(
        statistics.geometric_mean(top[size] / bottom[size] for size in chosen) for top, bottom in zip(tops, bottoms)
    )


def report(name: str, figure: str, goal: str = "") -> None:
    print(f"{name:<58} {figure:<28} {goal}".rstrip(), flush=True)


def watched(ranks: int, *program: str) -> list[str]:
    return [COLLSCOPE, "watch", "--np", str(ranks), "--output", str(PROFILE), "--", *program]


def saved_report() -> Json:
    return dict(json.loads(output_of([COLLSCOPE, "report", str(PROFILE), "--format", "json"])))
