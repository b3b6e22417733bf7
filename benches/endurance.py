#!/usr/bin/env python3
"""A long `--forever` run keeps its memory and its file flat, a stalled terminal slows no timed call, and a large log streams."""

import argparse
import os
import statistics
import subprocess
from pathlib import Path

from harness import COLLSCOPE, MIB, PROFILE, ROOT, SCRATCH, Stopwatch, Terminal, median_with_interval, report, saved_profile

SPELL_SECONDS = 2
# Of each kind in one run. With many more, the rounds that a profile keeps would miss some spells.
SPELLS = 5


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def watch_for(terminal: Terminal, seconds: float) -> None:
    watch = Stopwatch()
    terminal.read_until(lambda _: watch.seconds() > seconds)


def soak(minutes: int) -> None:
    terminal = Terminal(["run", "--np", "2", "-e", "4M", "--forever", "--output", str(PROFILE)])
    for minute in range(1, minutes + 1):
        watch_for(terminal, 60)
        profile = saved_profile()
        dashboard, rank = resident_megabytes(terminal.pid), resident_megabytes(profile["launches"][0]["job"]["ranks"][0]["pid"])
        samples = sum(case["samples"] for case in profile["cases"])
        print(f"minute {minute:>2}: dashboard {dashboard:.1f} MB, rank 0 {rank:.1f} MB, file {PROFILE.stat().st_size / 1e6:.2f} MB, {samples:,} samples", flush=True)
    terminal.quit()


def stalled_over_flowing() -> list[float]:
    """The terminal is stopped and started as by Ctrl-S and Ctrl-Q, in turns within one run."""
    PROFILE.unlink(missing_ok=True)
    terminal = Terminal(["run", "all-reduce", "--np", "2", "--backend", "mpi", "-b", "1K", "-e", "1K", "--forever", "--output", str(PROFILE)])
    watch_for(terminal, SPELL_SECONDS)
    marks = [saved_profile()["elapsed_ns"]]
    for spell in range(2 * SPELLS):
        terminal.set_stalled(spell % 2 == 0)
        watch_for(terminal, SPELL_SECONDS)
        marks.append(saved_profile()["elapsed_ns"])
    terminal.quit()
    rounds = saved_profile()["cases"][0]["rounds"]["kept"]
    # A mark is up to one checkpoint old, so only the second half of each spell surely lies within it.
    inside = [[round["median_ns"] for round in rounds if (start + end) / 2 <= round["at_ns"] < end] for start, end in zip(marks, marks[1:])]
    return [statistics.median(stalled) / statistics.median(flowing) for stalled, flowing in zip(inside[::2], inside[1::2])]


def large_log() -> None:
    rows, log = (ROOT / "tests/logs/nccl-tests-2017.log").read_text(), SCRATCH / "debug.log"
    kinds = ["Channel 00/0 : {0}[0] -> {0}[1] [send] via NET/IB/2/GDRDMA", "Trees [0] {0}/-1/-1->0->-1 [1] 1/-1/-1->0->-1", "Connected all rings"]
    chunk = "".join(f"node{rank // 8}:11:12 [0] NCCL INFO {kind.format(rank)}\n" for rank in range(4096) for kind in kinds)
    for megabytes in (100, 200):
        log.write_text(chunk * (megabytes * MIB // len(chunk)) + rows)
        timed = ["/usr/bin/time", "--format", "%e s, %M KiB", COLLSCOPE, "report", str(log)]
        report(f"reading a generated debug log of {megabytes} MiB", subprocess.run(timed, capture_output=True, text=True, check=True).stderr.strip(), "goal: linear, under 100 MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--stalled-runs", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.stalled_runs:
        large_log()
        ratios = [ratio for _ in range(arguments.stalled_runs) for ratio in stalled_over_flowing()]
        report("time with the terminal stalled, over flowing", median_with_interval(ratios), "goal 1")
    if arguments.minutes:
        soak(arguments.minutes)


if __name__ == "__main__":
    main()
