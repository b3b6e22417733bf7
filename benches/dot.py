#!/usr/bin/env python3
"""dot's CPU kernel against OpenBLAS on the same threads. Ratios are speeds: above 1, collscope wins."""

import os

from harness import KIB, MIB, Curve, build_peer, collscope, column, output_of, phase_curve, ratio, repeats, report

CORES = sorted(os.sched_getaffinity(0))
IN_CACHE, OUT_OF_CACHE = [16 * KIB, 256 * KIB, 4 * MIB], [256 * MIB, 1024 * MIB]


def compare(peer: str, dtype: str, threads: int, count: int) -> None:
    pinned = ["taskset", "-c", ",".join(map(str, CORES[:threads]))]
    # OPENBLAS_CORETYPE would hold OpenBLAS to an older processor's kernel.
    settings = ["env", "-u", "OPENBLAS_CORETYPE", "-u", "OPENBLAS_L2_SIZE", f"OMP_NUM_THREADS={threads}"]
    settings += ["OPENBLAS_NUM_THREADS=1", "OMP_PROC_BIND=true", "OMP_WAIT_POLICY=active"]
    launcher = " ".join([*pinned, "mpirun -n 1 --bind-to none"])
    ours: list[Curve] = []
    theirs: list[Curve] = []
    for _ in range(count):
        theirs.append(column(output_of([*pinned, *settings, peer, dtype, *map(str, IN_CACHE + OUT_OF_CACHE)])))
        profile = collscope("dot", "--launcher", launcher, "--backend", "cpu", "-d", dtype, "-b", "16K", "-e", "1G", "-f", "4")
        ours.append(phase_curve(profile, "cpu", "kernel"))
    for name, sizes, goal in [("in cache", IN_CACHE, "goal 0.8"), ("out of cache", OUT_OF_CACHE, "goal 0.95")]:
        report(f"{dtype}, {threads} thread(s), {name}", ratio(theirs, ours, sizes), goal)
    print("  by size:", " ".join(ratio(theirs, ours, [size])[:4] for size in IN_CACHE + OUT_OF_CACHE))


def main() -> None:
    peer, count = build_peer("cc", "openblas_dot.c", "-fopenmp", "-lopenblas"), repeats(__doc__, 7)
    for dtype in ("f32", "f64"):
        for threads in sorted({1, min(len(CORES), 2)}):
            compare(peer, dtype, threads, count)


if __name__ == "__main__":
    main()
