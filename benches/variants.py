#!/usr/bin/env python3
"""How well variants that take turns tell a real difference from none, on 2 ranks and all-reduce from 8 B to 4 MiB."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable

from harness import COLLSCOPE, KIB, MIB, PROFILE, SCRATCH, Json, Stopwatch, build_faults, collscope, median_with_interval, output_of, report

SWEEP = ["all-reduce", "--backend", "mpi", "-e", "4M"]
SLOWED_SIZES = [64, KIB, 16 * KIB, 128 * KIB, MIB]


def cases(*variants: str, env: dict[str, str] | None = None) -> dict[int, Json]:
    collscope(*SWEEP, "--np", "2", *(f"--variant={variant}" for variant in variants), env=env)
    compared = json.loads(output_of([COLLSCOPE, "compare", str(PROFILE), "--format", "json"]))
    return {case["bytes"]: case for case in compared["cases"]}


def verdicts(*variants: str) -> dict[int, str]:
    return {size: case["verdict"] for size, case in cases(*variants).items()}


def differing(found: dict[int, str]) -> dict[int, str]:
    return {size: verdict for size, verdict in found.items() if verdict in ("faster", "slower")}


def identical(tries: int) -> None:
    alarms = sum(bool(differing(verdicts("a=", "b="))) for _ in range(tries))
    report("identical variants get any faster or slower", f"{alarms} of {tries}", "goal at most 1 of 20")


def slowdown(tries: int, percent: int) -> None:
    found, covered, seconds, preload = 0, 0, [], {"LD_PRELOAD": build_faults()}
    for attempt in range(tries):
        size, watch = SLOWED_SIZES[attempt % len(SLOWED_SIZES)], Stopwatch()
        # The base is slowed by 0%, so that both pay for reading the clock.
        fault = f"FAULT=slower FAULT_COUNT={size // 4} FAULT_PERCENT"
        results = cases(f"a={fault}=0", f"b={fault}={percent}", env=preload)
        found += differing({size: case["verdict"] for size, case in results.items()}) == {size: "slower"}
        covered += results[size]["ratio_low"] <= 1 + percent / 100 <= results[size]["ratio_high"]
        seconds.append(watch.seconds())
    report(f"a {percent}% slowdown at one size is found there alone", f"{found} of {tries}", "goal 19 of 20 at 10%")
    report("  its interval contains the planted slowdown", f"{covered} of {tries}", "goal 18 of 20")
    report("  seconds: median, longest", f"{statistics.median(seconds):.1f}, {max(seconds):.1f}", "goal 15")


def two_mpis(tries: int) -> None:
    runs = [verdicts("ompi=mpirun.openmpi -n 2", "mpich=mpirun.mpich -n 2 -bind-to core") for _ in range(tries)]
    decided = statistics.mean(verdict != "inconclusive" for run in runs for verdict in run.values())
    contradictions = sum({"faster", "slower"} <= {run[size] for run in runs} for size in runs[0])
    report("Open MPI against MPICH: sizes decided", f"{decided:.0%}", "goal 80%")
    report("  sizes at which two runs contradict each other", str(contradictions), "goal 0")


def time_ratio(rounds: list[Json], flips: list[tuple[float, bool]]) -> float:
    """The median over neighbouring spells of the time beside a sleeping job, over that beside a stopped one."""
    spells = []
    for (began, is_awake), (ended, _) in zip(flips, flips[1:]):
        times = [one["median_ns"] for one in rounds if began + 0.02 < one["at_ns"] / 1e9 < ended - 0.02]
        spells.append((is_awake, statistics.median(times) if times else None))
    pairs = ((one, other) if is_awake else (other, one) for (is_awake, one), (_, other) in zip(spells, spells[1:]))
    return float(statistics.median(awake / stopped for awake, stopped in pairs if awake and stopped))


def cost_of_waiting(tries: int) -> None:
    """A variant's job that waits for ever is stopped and resumed in spells, beside an ordinary run."""
    waiting_profile = SCRATCH / "waiting.json"
    # The second variant's launcher never starts its job, so the first one sleeps.
    waiter = [COLLSCOPE, "run", "barrier", "--np", "2", "-T", "0", "--variant=a=", "--variant=b=sh -c 'sleep 100'", "-J", str(waiting_profile)]
    ratios = []
    for attempt in range(tries):
        size = str(SLOWED_SIZES[attempt % len(SLOWED_SIZES)])
        with subprocess.Popen(waiter, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as front:
            time.sleep(1)
            ranks = descendants(front.pid, " rank ")
            assert len(ranks) == 2
            PROFILE.unlink(missing_ok=True)
            command = [COLLSCOPE, "run", "all-reduce", "--backend", "mpi", "--np", "2", "--sizes", size, "--duration", "4s", "-J", str(PROFILE)]
            flips: list[tuple[float, bool]] = []
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
                # The first line of progress comes within a few hundredths of a second of the timeline's start.
                assert run.stderr and run.stderr.readline()
                watch = Stopwatch()
                while run.poll() is None:
                    is_awake = len(flips) % 2 == 0
                    for pid in ranks:
                        os.kill(pid, signal.SIGCONT if is_awake else signal.SIGSTOP)
                    flips.append((watch.seconds(), is_awake))
                    time.sleep(0.25)
            for pid in ranks:
                os.kill(pid, signal.SIGCONT)
            front.terminate()
        ratios.append(time_ratio(json.loads(PROFILE.read_text())["cases"][0]["rounds"]["kept"], flips))
    report("time beside a waiting variant, over time without", median_with_interval(ratios), "goal under 1.02")


def descendants(pid: int, words: str) -> list[int]:
    rows = [line.split(maxsplit=2) for line in output_of(["ps", "-e", "-o", "pid=,ppid=,args="]).splitlines()]
    family = {pid}
    for _ in range(5):
        family |= {int(child) for child, parent, _ in rows if int(parent) in family}
    return [int(child) for child, _, command in rows if int(child) in family and words in command]


def main() -> None:
    parts: dict[str, Callable[[int], None]] = {
        "identical": identical,
        "slowdown-10": lambda tries: slowdown(tries, 10),
        "slowdown-5": lambda tries: slowdown(tries, 5),
        "two-mpis": two_mpis,
        "waiting": cost_of_waiting,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
