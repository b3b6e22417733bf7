#!/usr/bin/env python3
"""What `collscope watch` costs a job: in a call, on real applications, and in memory over a long run."""

from __future__ import annotations

import argparse
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import applications
from harness import SCRATCH, build_peer, median_with_interval, output_of, report, saved_profile, watched

KINDS = [("an all-reduce", "goal 50"), ("the same through wrappers", "goal 100"), ("a poll", "goal 3"), ("a point-to-point call", "goal 50")]


def one_call(program: str, repeats: int) -> None:
    for ranks in (1, 2):
        runs = [[line.split() for line in output_of(watched(ranks, program, "0")).splitlines()] for _ in range(repeats)]
        for index, (kind, goal) in enumerate(KINDS):
            added = median_with_interval(float(run[index][0]) for run in runs)
            report(f"ns added to {kind} of {runs[0][index][1]} ns, on {ranks} rank(s)", added, goal)


def last_number(pattern: str) -> Callable[[str], float]:
    return lambda output: float(re.findall(pattern, output)[-1])


def slowdown(name: str, program: list[str], seconds_in: Callable[[str], float], repeats: int, goal: str = "goal 1.01") -> None:
    """By the program's own timer."""
    commands = [watched(2, *program), ["mpirun", "-n", "2", *program]]
    ratios = []
    for repeat in range(repeats):
        order = (0, 1) if repeat % 2 else (1, 0)
        seconds = {side: seconds_in(output_of(commands[side])) for side in order}
        ratios.append(seconds[0] / seconds[1])
    report(f"{name} of {seconds[1]:.2f} s, watched over alone", median_with_interval(ratios), goal)


def real_applications(repeats: int) -> None:
    slowdown("LAMMPS's loop", applications.lammps(1000), last_number(r"Loop time of (\S+)"), repeats)
    slowdown("OpenFOAM's run", applications.openfoam(12), last_number(r"ExecutionTime = (\S+)"), repeats)
    in_log = last_number(r"Time: +\S+ +(\S+)")
    slowdown("GROMACS's run", applications.gromacs(1000), lambda _: in_log((SCRATCH / "water/out.log").read_text()), repeats)
    in_results = last_number(r"MPIRandomAccess_time=(\S+)")
    slowdown("hpcc's RandomAccess", applications.hpcc(), lambda _: in_results((SCRATCH / "hpccoutf.txt").read_text()), repeats, "goal 1.08")


def resident_megabytes(pid: int) -> float:
    """Of the process and all below it."""
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    return own + sum(resident_megabytes(int(child)) for task in tasks for child in task.read_text().split())


def long_run(program: str, seconds: int) -> None:
    readings = []
    with subprocess.Popen(watched(2, program, str(seconds)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        for _ in range(10):
            time.sleep(seconds / 10)
            readings.append(f"{resident_megabytes(job.pid):.1f}")
    rank = saved_profile()["launches"][0]["watched"]["ranks"][0]
    report(f"MB of all processes, at {rank['calls'] / rank['span_ns'] * 1e3:.1f} million calls a second", " ".join(readings), "goal: flat")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--seconds", type=int, default=600, help="of the long run; 0 leaves it out")
    arguments, program = parser.parse_args(), build_peer("mpicc", "watched_calls.c", "-ldl")
    one_call(program, min(arguments.repeats, 9))
    real_applications(arguments.repeats)
    if arguments.seconds:
        long_run(program, arguments.seconds)


if __name__ == "__main__":
    main()
