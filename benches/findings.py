#!/usr/bin/env python3
"""How often planted faults are named, and how often a healthy run is accused. Needs root, for the network namespaces."""

import json
import shlex
from collections.abc import Callable

from harness import COLLSCOPE, PROFILE, ROOT, Json, build_faults, output_of, repeats, report

CLUSTER = [str(ROOT / "tests/hosts/cluster"), "3"]
THREE_HOSTS = "--launcher 'mpirun --host n1,n2,n3 -n 3'"
ACCUSATIONS = {"straggler", "slow-link", "slow-host", "dip"}


def warnings(prefix: list[str], arguments: str, env: dict[str, str]) -> list[Json]:
    output_of([*prefix, COLLSCOPE, "run", *shlex.split(arguments), "--output", str(PROFILE)], env, statuses=(0, 1))
    findings = json.loads(output_of([COLLSCOPE, "report", str(PROFILE), "--format", "json"]))["findings"]
    return [finding for finding in findings if finding["severity"] != "info" and finding["kind"] in ACCUSATIONS]


def rate(name: str, goal: str, count: int, is_hit: Callable[[], bool]) -> None:
    report(name, f"{sum(is_hit() for _ in range(count))} of {count}", goal)


def shaped_link_is_named() -> bool:
    found = warnings(CLUSTER, f"links {THREE_HOSTS}", {"RATE": "2gbit", "SLOW": "n3 500mbit"})
    return [(finding["kind"], finding["hosts"]) for finding in found] == [("slow-host", ["n3"])]


def late_rank_is_named(faults: str) -> bool:
    env = {"LD_PRELOAD": faults, "FAULT": "late", "FAULT_RANK": "1", "CLOCK_STEP": "7"}
    found = warnings(CLUSTER, f"all-reduce --backend mpi -e 64K {THREE_HOSTS}", env)
    return [finding["ranks"] for finding in found if finding["kind"] == "straggler"] == [[1]]


def healthy_run_is_accused() -> bool:
    found = warnings([], "--np 2", {})
    for finding in found:
        print("  false alarm:", finding["message"])
    return bool(found)


def main() -> None:
    count, faults = repeats(__doc__, 20), build_faults()
    rate("a host sending at a quarter of the rate is named, alone", "goal 19 of 20", count, shaped_link_is_named)
    rate("a rank 2 ms late is named, alone", "goal 19 of 20", count, lambda: late_rank_is_named(faults))
    rate("a healthy bare run gets a straggler, link or dip warning", "goal at most 1 of 20", count, healthy_run_is_accused)


if __name__ == "__main__":
    main()
