#!/usr/bin/env python3
"""How often `collscope watch` names the right rank and line, and how near its predicted gain is to the real one."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable

import applications
from harness import COLLSCOPE, PROFILE, ROOT, SCRATCH, Json, output_of, repeats, report, saved_report, watched

ASSEMBLE = "assemble (uneven.c:22)"
# Each mode of tests/programs/uneven.c, with the ranks and the first site that its finding must have.
MODES = {"chain": ([1], ASSEMBLE), "poll": ([1], ASSEMBLE), "root": ([1], ASSEMBLE), "moving": ([0, 1], ASSEMBLE), "serial": ([1], "give_halo (uneven.c:42)")}
TWO_HOSTS = [str(ROOT / "tests/hosts/cluster"), "2"]


def accusations(command: list[str], env: dict[str, str] | None = None) -> list[Json]:
    output_of(command, env)
    return [finding for finding in saved_report()["findings"] if finding["gain_s"] and finding["ranks"]]


def planted(count: int) -> None:
    """The three ways to start the job take turns."""
    starts = []
    for compiler, prefix, launcher in (
        ("mpicc.openmpi", [], "mpirun.openmpi -n 2"),
        ("mpicc.mpich", [], "mpirun.mpich -n 2 -bind-to core"),
        ("mpicc.openmpi", TWO_HOSTS, "mpirun --host n1,n2 -x SPIN"),
    ):
        program = str(SCRATCH / f"uneven-{compiler}")
        output_of([compiler, "-g", "-o", program, str(ROOT / "tests/programs/uneven.c")])
        starts.append([*prefix, COLLSCOPE, "watch", "--launcher", launcher, "--output", str(PROFILE), "--", program])
    for mode, (ranks, site) in MODES.items():
        runs = (accusations([*starts[run % 3], mode]) for run in range(count))
        is_right = [[(found["ranks"], found["sites"][0]) for found in run] == [(ranks, site)] for run in runs]
        report(f"right rank and line: {mode}", f"{sum(is_right)} of {count}", "goal 19 of 20")
    accused = sum(bool(accusations([*starts[run % 3], "even", "80"])) for run in range(count))
    report("balanced runs in which a rank is accused", f"{accused} of {count}", "goal 0")


def gain(name: str, program: Callable[[float], list[str]], slow_rate: str, count: int) -> None:
    uneven, even = program(0.25), program(0.5)
    predicted, saved, accused = [], [], 0
    for _ in range(count):
        predicted.append(accusations(watched(2, *uneven))[0]["gain_s"])
        before = saved_report()["watch"]["run_time_ns"]
        accused += bool(accusations(watched(2, *even)))
        saved.append((before - saved_report()["watch"]["run_time_ns"]) / 1e9)
    medians = statistics.median(predicted), statistics.median(saved)
    report(f"{name}, split 25 to 75: predicted gain over real", f"{medians[0] / medians[1]:.2f} ({medians[0]:.2f} s, {medians[1]:.2f} s)", "goal 0.85 to 1.15")
    report(f"{name}, split evenly: a rank is accused", f"{accused} of {count}", "goal 0")
    output_of([*TWO_HOSTS, COLLSCOPE, "watch", "--launcher", "mpirun --host n1,n2 -x WM_PROJECT_DIR", "--output", str(PROFILE), "--", *even], {"RATE": slow_rate})
    kinds = [finding["kind"] for finding in saved_report()["findings"] if finding["gain_s"] and finding["severity"] == "warning"]
    report(f"{name}, split evenly, on a link of {slow_rate}", ", ".join(kinds), "goal: slow-transfer alone")


def main() -> None:
    count = repeats(__doc__, 20)
    os.environ["SPIN"] = "1"
    planted(count)
    gain("LAMMPS", lambda share: applications.lammps(500, share), "100mbit", max(count // 4, 1))
    # It sends only about 40 Mbit/s.
    gain("OpenFOAM", lambda share: applications.openfoam(12, share), "10mbit", max(count // 4, 1))


if __name__ == "__main__":
    main()
