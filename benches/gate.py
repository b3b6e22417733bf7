#!/usr/bin/env python3
"""What `compare --fail-over 10` says of unchanged reruns, and of a 30% slowdown at one size, with 5 launches a side."""

import json
import subprocess
from collections import Counter

from harness import COLLSCOPE, KIB, SCRATCH, build_faults, output_of, repeats, report

SWEEP = "all-reduce --np 2 --backend mpi -e 1M --launches 5".split()
SLOWED_SIZES = [64, KIB, 16 * KIB, 128 * KIB, 512 * KIB]


def record(name: str, env: dict[str, str]) -> str:
    path = str(SCRATCH / f"{name}.json")
    output_of([COLLSCOPE, "run", *SWEEP, "--output", path], env)
    return path


def gate(base: str, candidate: str) -> str:
    command = [COLLSCOPE, "compare", base, candidate, "--fail-over", "10", "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, 1):
        raise SystemExit(f"compare exited with {done.returncode}")
    if done.returncode == 0:
        return "passed"
    return "inconclusive" if json.loads(done.stdout)["gate_inconclusive"] else "slower"


def main() -> None:
    count = repeats(__doc__, 20)
    healthy = {"LD_PRELOAD": build_faults()}
    unchanged: Counter[str] = Counter()
    planted: Counter[str] = Counter()
    for attempt in range(count):
        size = SLOWED_SIZES[attempt % len(SLOWED_SIZES)]
        slowed = healthy | {"FAULT": "slower", "FAULT_PERCENT": "30", "FAULT_COUNT": str(size // 4)}
        base = record("base", healthy)
        unchanged[gate(base, record("rerun", healthy))] += 1
        planted[gate(base, record("slow", slowed))] += 1
    report("a 30% slowdown at one size fails the gate", f"{count - planted['passed']} of {count}", "goal 19 of 20")
    report("  and is called slower", f"{planted['slower']} of {count}")
    report("an unchanged rerun is called slower", f"{unchanged['slower']} of {count}", "goal at most 1 of 20")
    report("an unchanged rerun is inconclusive", f"{unchanged['inconclusive']} of {count}")


if __name__ == "__main__":
    main()
