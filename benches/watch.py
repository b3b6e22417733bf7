#!/usr/bin/env python3
"""What `collscope watch` costs a job: in a call, on LAMMPS, and in memory over a long run."""

from __future__ import annotations

import argparse
import re
import subprocess
import time
from pathlib import Path

from harness import COLLSCOPE, PROFILE, SCRATCH, build_peer, median_with_interval, output_of, report, saved_profile

MELT = """units lj
lattice fcc 0.8442
region box block 0 14 0 14 0 14
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
thermo 50
"""


def watched(ranks: int, *program: str) -> list[str]:
    return [COLLSCOPE, "watch", "--np", str(ranks), "--output", str(PROFILE), "--", *program]


def one_call(program: str, repeats: int) -> None:
    for ranks in (1, 2):
        runs = [output_of(watched(ranks, program, "0")).split() for _ in range(repeats)]
        report(f"ns added to an all-reduce of {runs[0][1]} ns, on {ranks} rank(s)", median_with_interval(float(run[0]) for run in runs), "goal 100, aim 60")


def lammps(steps: int, repeats: int) -> None:
    (SCRATCH / "in.melt").write_text(f"{MELT}run {steps}\n")
    program = ["lmp", "-log", "none", "-in", str(SCRATCH / "in.melt")]
    commands = [watched(2, *program), ["mpirun", "-n", "2", *program]]
    ratios = []
    for repeat in range(repeats):
        order = (0, 1) if repeat % 2 else (1, 0)
        seconds = {side: float(re.findall(r"Loop time of (\S+)", output_of(commands[side]))[0]) for side in order}
        ratios.append(seconds[0] / seconds[1])
    report(f"LAMMPS's loop time of {seconds[1]:.1f} s, watched over alone", median_with_interval(ratios), "goal 1.01")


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
    parser.add_argument("--repeats", type=int, default=41)
    parser.add_argument("--seconds", type=int, default=600, help="of the long run; 0 leaves it out")
    arguments, program = parser.parse_args(), build_peer("mpicc", "watched_calls.c", "-ldl")
    one_call(program, min(arguments.repeats, 9))
    # Naming the call sites is a cost that comes once, and shows in the short run.
    lammps(250, arguments.repeats)
    lammps(2000, arguments.repeats // 3)
    if arguments.seconds:
        long_run(program, arguments.seconds)


if __name__ == "__main__":
    main()
