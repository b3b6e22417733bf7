#!/usr/bin/env python3
"""How often `compare --fail-over 10` trips on an unchanged rerun, and on a 50% slowdown at one size, with 5 launches a side."""

import subprocess

from harness import COLLSCOPE, KIB, SCRATCH, build_faults, output_of, repeats, report

SWEEP = "all-reduce --np 2 --backend mpi -e 1M --launches 5".split()
SLOWED_SIZES = [64, KIB, 16 * KIB, 128 * KIB, 512 * KIB]


def record(name: str, env: dict[str, str]) -> str:
    path = str(SCRATCH / f"{name}.json")
    output_of([COLLSCOPE, "run", *SWEEP, "--output", path], env)
    return path


def trips(base: str, candidate: str) -> bool:
    code = subprocess.run([COLLSCOPE, "compare", base, candidate, "--fail-over", "10"], stdout=subprocess.DEVNULL).returncode
    if code not in (0, 1):
        raise SystemExit(f"compare exited with {code}")
    return code == 1


def main() -> None:
    count, false_alarms, caught = repeats(__doc__, 20), 0, 0
    healthy = {"LD_PRELOAD": build_faults()}
    for attempt in range(count):
        slowed = healthy | {"FAULT": "half-again", "FAULT_COUNT": str(SLOWED_SIZES[attempt % len(SLOWED_SIZES)] // 4)}
        rerun, base, slow = record("rerun", healthy), record("base", healthy), record("slow", slowed)
        false_alarms += trips(base, rerun)
        caught += trips(base, slow)
    report("an unchanged rerun trips the gate", f"{false_alarms} of {count}", "goal at most 1 of 20")
    report("a 50% slowdown at one size trips the gate", f"{caught} of {count}", "goal 19 of 20")


if __name__ == "__main__":
    main()
