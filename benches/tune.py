#!/usr/bin/env python3
"""What `collscope tune` gains on six hosts at 800 Mb/s, against an exhaustive search, and how often it writes a needless rule."""

from __future__ import annotations

import re
import statistics
import subprocess

from harness import COLLSCOPE, MIB, PROFILE, ROOT, SCRATCH, Curve, Stopwatch, build_peer, column, curve, output_of, repeats, report, saved_profile

CLUSTER = ["env", "RATE=800mbit", str(ROOT / "tests/hosts/cluster"), "6"]
LAUNCHER = "mpirun --host n1,n2,n3,n4,n5,n6"
FOLDER = SCRATCH / "tuned"
SIZES = [8 << step for step in range(20)]
# Open MPI's algorithms, and those of them that take a segment size.
ALGORITHMS = {"broadcast": ("bcast", 9, range(2, 8)), "all-reduce": ("allreduce", 6, range(5, 6))}


def tune(workload: str, *options: str) -> tuple[float, float]:
    """Returns the seconds until the proof began, and in all."""
    command = [*CLUSTER, COLLSCOPE, "tune", workload, "-e", "4M", "--launcher", LAUNCHER, "--output-dir", str(FOLDER), *options]
    watch = Stopwatch()
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"([\d.]+) s\] proving", said)[0]), watch.seconds()


def exhaustive(workload: str) -> tuple[dict[int, dict[str, str]], float]:
    """A shell loop's way: a whole run for each candidate. Returns each size's best variables, and the seconds."""
    name, count, segmented = ALGORITHMS[workload]
    prefix, watch = f"OMPI_MCA_coll_tuned_{name}_algorithm", Stopwatch()
    candidates = [(number, 0) for number in range(count + 1)] + [(number, size) for number in segmented for size in (32 << 10, 512 << 10)]
    results = []
    for number, segment in candidates:
        variables = {"OMPI_MCA_coll_tuned_use_dynamic_rules": "1", prefix: str(number), f"{prefix}_segmentsize": str(segment)}
        output_of([*CLUSTER, COLLSCOPE, "run", workload, "--backend", "mpi", "-e", "4M", "--launcher", LAUNCHER, "-J", str(PROFILE)], variables)
        results.append((curve(saved_profile(), "mpi"), variables))
    return {size: min(results, key=lambda result: result[0][size])[1] for size in SIZES}, watch.seconds()


def timed(program: str, workload: str, sizes: list[int], setup: str = ":", variables: dict[str, str] | None = None) -> Curve:
    return column(output_of([*CLUSTER, "sh", "-c", f"{setup}; {LAUNCHER} {program} {workload} {' '.join(map(str, sizes))}"], variables))


def safe_gains(program: str, workload: str) -> None:
    _, seconds = tune(workload)
    runs = [(timed(program, workload, SIZES), timed(program, workload, SIZES, f". {FOLDER}/env.sh")) for _ in range(5)]
    gain = {size: statistics.median(before[size] / after[size] for before, after in runs) for size in SIZES}
    best, least = max(gain, key=gain.__getitem__), min(gain, key=gain.__getitem__)
    report(f"{workload}, safe rules: gain at 1 MiB; at 4 MiB", f"{gain[MIB]:.2f}; {gain[4 * MIB]:.2f}")
    report(f"{workload}, safe rules: the most, at {best} B; least, at {least} B", f"{gain[best]:.2f}; {gain[least]:.2f}")
    report(f"{workload}, safe rules: tuning takes", f"{seconds:.0f} s")


def gains(program: str, workload: str, size: int, goal: str) -> None:
    safe_gains(program, workload)
    search, whole = tune(workload, "--assume-predefined")
    best, seconds = exhaustive(workload)
    # The winners are timed again, since the least of many noisy times is too low.
    lots = {tuple(variables.items()): [one for one in SIZES if best[one] == variables] for variables in best.values()}
    default, tuned, ideal = [], [], []
    for _ in range(5):
        default.append(timed(program, workload, SIZES))
        tuned.append(timed(program, workload, SIZES, f". {FOLDER}/env.sh"))
        ideal.append({one: time for items, sizes in lots.items() for one, time in timed(program, workload, sizes, variables=dict(items)).items()})
    before, after, least = ({one: statistics.median(run[one] for run in runs) for one in SIZES} for runs in (default, tuned, ideal))
    report(f"{workload} at {size // MIB} MiB: gain in a C program", f"{before[size] / after[size]:.2f}", goal)
    rules = (FOLDER / "open-mpi.rules").read_text()
    starts = sorted((int(start), number != "0") for start, number in re.findall(r"(?m)^([1-9]\d*) (\d+) \d+ \d+", rules))
    ruled = [one for one in SIZES if [False, *(is_rule for start, is_rule in starts if start <= one)][-1]]
    report(f"{workload}: the least gain at the {len(ruled)} sizes with a rule", f"{min(before[one] / after[one] for one in ruled):.2f}", "goal 0.95")
    by_size, by_time = statistics.geometric_mean(least[one] / after[one] for one in SIZES), sum(least.values()) / sum(after.values())
    report(f"{workload}: speed over exhaustive, mean over sizes; in all", f"{by_size:.2f}; {by_time:.2f}", "goal 0.95")
    report(f"{workload}: search, and with proof, over {seconds:.0f} s exhaustive", f"{search / seconds:.2f}; {whole / seconds:.2f}", "goal 0.2")


def needless_rules(tries: int) -> None:
    library = build_peer("mpicc", "one_algorithm.c", "-shared", "-fPIC")
    command = [COLLSCOPE, "tune", "--np", "2", "-e", "1M", "--variants-budget", "5s", "--output-dir", str(FOLDER)]
    written = sum("To use the rules" in output_of(command, {"LD_PRELOAD": library}) for _ in range(tries))
    report("all candidates equal: a rule is written", f"{written} of {tries}", "goal at most 1 of 20")


def main() -> None:
    tries, program = repeats(__doc__, 20), build_peer("mpicc", "one_collective.c")
    gains(program, "broadcast", MIB, "goal 3")
    gains(program, "all-reduce", 4 * MIB, "goal 2.2")
    needless_rules(tries)


if __name__ == "__main__":
    main()
