#!/usr/bin/env python3
"""How often a stuck job gets the right rank and line, whether uneven ones are left alone, and how long `stacks` takes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness import COLLSCOPE, PROFILE, ROOT, SCRATCH, TORCHRUN, Json, output_of, repeats, report

PROGRAMS = ROOT / "tests/programs"
THREE_HOSTS = [str(ROOT / "tests/hosts/cluster"), "3"]
WATCH = [COLLSCOPE, "watch", "-T", "1", "--output", str(PROFILE)]
# For each fault: its ranks, and the line in C, Fortran and Python.
FAULTS = {
    "branch": ([2], 53, 15, 37),
    "gil": ([2], None, None, 26),
    "loader": ([2], 25, 16, 30),
    "stopped": ([2], 55, 17, 44),
    "cycle": ([0, 1, 2], 56, 13, 48),
}


def first_hang() -> Json | None:
    findings = json.loads(PROFILE.read_text())["findings"] if PROFILE.exists() else []
    return next((finding for finding in findings if finding["kind"] == "hang"), None)


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """In a process namespace of its own, so that stopped ranks end with it."""
    isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *command]
    with subprocess.Popen(isolated, cwd=SCRATCH, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        try:
            yield job
        finally:
            job.kill()


def planted(count: int, c: str) -> None:
    """The languages take turns. The MPI jobs have a rank on each of three hosts."""
    fortran, python = str(SCRATCH / "stuck-fortran"), str(PROGRAMS / "stuck.py")
    output_of(["mpif90", "-g", "-o", fortran, str(PROGRAMS / "stuck.f90")])
    on_hosts = [*THREE_HOSTS, *WATCH, "--launcher", "mpirun --host n1,n2,n3 -x PYTHONPATH", "--"]
    for fault, (ranks, in_c, in_fortran, in_python) in FAULTS.items():
        ways = [
            ([*on_hosts, c], in_c),
            ([*on_hosts, fortran], in_fortran),
            ([*on_hosts, sys.executable, python], in_python),
            ([*WATCH, "--", *TORCHRUN, "3", python], in_python),
        ]
        ways, right = [way for way in ways if way[1]], 0
        for run in range(count):
            command, line = ways[run % len(ways)]
            PROFILE.unlink(missing_ok=True)
            with running([*command, fault]):
                deadline = time.monotonic() + 30
                while not (hang := first_hang()) and time.monotonic() < deadline:
                    time.sleep(0.1)
            if hang and hang["ranks"] == ranks and hang["sites"] and hang["sites"][0].endswith(f":{line})"):
                right += 1
            else:
                print(f"{command[-1]} {fault}: {hang}", file=sys.stderr)
        report(f"right rank and line: {fault}", f"{right} of {count}", "goal 20 of 20")


def uneven(count: int, c: str) -> None:
    modes, raised = ["computes", "child", "pipe", "listener"], 0
    for run in range(count):
        done = subprocess.run([*WATCH, "--np", "2", "--", c, modes[run % len(modes)]], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
        raised += "[hang]" in done.stderr
    report("correct but uneven runs that raise a hang", f"{raised} of {count}", "goal 0")


def stacks(c: str) -> None:
    def read(pid: int) -> tuple[float, list[int]]:
        began = time.monotonic()
        groups = json.loads(output_of([COLLSCOPE, "stacks", "--format", "json", str(pid)], statuses=(0, 2)) or "{}").get("stacks", [])
        return time.monotonic() - began, [len(group["ranks"]) for group in groups]

    with running(["mpirun", "--oversubscribe", "-n", "64", c, "loader", "200"]) as job:
        while read(job.pid)[1] != [1, 63] and job.poll() is None:
            time.sleep(2)
        readings = [read(job.pid) for _ in range(5)]
    right = sum(sizes == [1, 63] for _, sizes in readings)
    report("stacks of 64 ranks, 63 of them spinning", f"{statistics.median(time for time, _ in readings):.2f} s, {right} of 5 right", "goal 2 s")


def main() -> None:
    count, c = repeats(__doc__, 20), str(SCRATCH / "stuck")
    os.environ["PYTHONPATH"] = str(ROOT / "target/mpis/mpi4py")
    output_of(["mpicc", "-g", "-pthread", "-o", c, str(PROGRAMS / "stuck.c")])
    planted(count, c)
    uneven(2 * count, c)
    stacks(c)


if __name__ == "__main__":
    main()
