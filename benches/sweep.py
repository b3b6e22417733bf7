#!/usr/bin/env python3
"""An all-reduce sweep on 2 ranks against a bare C loop: agreement, duration, spread and the first curve."""

import statistics
from collections.abc import Sequence

from harness import (
    PROFILE, Curve, Stopwatch, Terminal, build_peer, collscope, column, curve, median_with_interval, output_of, ratio,
    repeats, report, saved_profile,
)

SWEEP = ["all-reduce", "--np", "2", "--backend", "mpi", "-b", "8", "-e", "64M"]


def spread(runs: Sequence[Curve]) -> float:
    """The standard deviation between runs over their mean, averaged over sizes."""
    by_size = [[run[size] for run in runs] for size in runs[0]]
    return statistics.mean(statistics.stdev(times) / statistics.mean(times) for times in by_size)


def watched_sweep() -> tuple[Curve, float]:
    """With the dashboard on; also the seconds until it drew a curve."""
    PROFILE.unlink(missing_ok=True)
    watch = Stopwatch()
    terminal = Terminal(["run", *SWEEP, "--output", str(PROFILE)])
    terminal.read_until(lambda text: any("\u2801" <= symbol <= "\u28ff" for symbol in text))
    first_curve = watch.seconds()
    terminal.read_until(lambda _: PROFILE.exists() and b'"activity":"idle"' in PROFILE.read_bytes())
    terminal.quit()
    return curve(saved_profile(), "mpi"), first_curve


def agreement(loop: list[str], count: int) -> None:
    """A shortened loop runs between the two sweeps, so that all three meet the machine in the same mood."""
    plain, watched, bare, first_curves = [], [], [], []
    for _ in range(count):
        plain.append(curve(collscope(*SWEEP), "mpi"))
        bare.append(column(output_of([*loop, "10"])))
        times, first_curve = watched_sweep()
        watched.append(times)
        first_curves.append(first_curve)
    report("time over the C loop's, dashboard off", ratio(plain, bare), "goal 0.95 to 1.05")
    report("time over the C loop's, dashboard on", ratio(watched, bare), "goal 0.95 to 1.05")
    for name, sizes in [("to 8 KiB", range(3, 14)), ("16 KiB to 1 MiB", range(14, 21)), ("from 2 MiB", range(21, 27))]:
        report(f"  both, {name}", ratio(plain + watched, bare + bare, [1 << power for power in sizes]))
    report("seconds to the first curve", median_with_interval(first_curves), "goal 2")


def against_fixed_schedule(loop: list[str], count: int) -> None:
    sweeps, fixed, speedups = [], [], []
    for _ in range(count):
        watch = Stopwatch()
        sweeps.append(curve(collscope(*SWEEP), "mpi"))
        ours = watch.seconds()
        fixed.append(column(output_of(loop), 2))
        speedups.append((watch.seconds() - ours) / ours)
    report("fixed schedule's duration over the sweep's", median_with_interval(speedups), "goal 5, aim 10")
    report("run-to-run spread: sweep, fixed schedule", f"{spread(sweeps):.1%}, {spread(fixed):.1%}", "goal: no more")


def main() -> None:
    loop, count = ["mpirun", "-n", "2", build_peer("mpicc", "mpi_loop.c")], repeats(__doc__, 36)
    agreement(loop, count)
    against_fixed_schedule(loop, max(2, count // 3))


if __name__ == "__main__":
    main()
