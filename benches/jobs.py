#!/usr/bin/env python3
"""Whether `watch --variant` tells a job that is 5% slower from one that is the same.

The job sleeps in place of work, for 5 s on 2 ranks. Eight comparisons run at once, and so disturb each other.
"""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor

from harness import COLLSCOPE, ROOT, SCRATCH, output_of, repeats, report

PROGRAM = str(SCRATCH / "uneven")
LAUNCHER = "mpirun -n 2 --bind-to none --mca mpi_yield_when_idle 1"


def verdict(number: int, steps: int) -> str:
    profile = str(SCRATCH / f"{steps}-{number}.json")
    variants = ["--variant=old=STEPS=400", f"--variant=new=STEPS={steps}"]
    output_of([COLLSCOPE, "watch", "--launcher", LAUNCHER, *variants, "--output", profile, "--", "sh", "-c", f"exec {PROGRAM} even $STEPS"])
    return str(json.loads(output_of([COLLSCOPE, "compare", profile, "--format", "json"]))["job"]["verdict"])


def main() -> None:
    count = repeats(__doc__, 20)
    output_of(["mpicc", "-g", "-o", PROGRAM, str(ROOT / "tests/programs/uneven.c")])
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(verdict, range(2 * count), [420] * count + [400] * count))
    report("a job with 5% more steps is called slower", f"{verdicts[:count].count('slower')} of {count}", "goal 19 of 20")
    report("identical variants differ", f"{sum(found in ('faster', 'slower') for found in verdicts[count:])} of {count}", "goal at most 1 of 20")


if __name__ == "__main__":
    main()
