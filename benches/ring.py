#!/usr/bin/env python3
"""The ring backend on 2 ranks against Open MPI's collectives and Gloo's AllgatherRing. Ratios are speeds: above 1, the ring wins."""

import statistics
import tempfile

from harness import KIB, MIB, SCRATCH, Curve, build_peer, collscope, column, curve, output_of, ratio, repeats, report

TCP = ["mpirun", "-n", "2", *"--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo".split()]


def against_mpi(workload: str, first: int, count: int, goal: str, *options: str) -> None:
    """Both backends take turns within each launch, so they meet the same machine."""
    profiles = [collscope(workload, "--np", "2", "--backend", "mpi,ring", "-b", str(first), *options) for _ in range(count)]
    library, ring = ([curve(profile, backend) for profile in profiles] for backend in ("mpi", "ring"))
    report(" ".join([workload, *options, f"from {first // KIB} KiB, over Open MPI"]), ratio(library, ring), goal)
    by_size = (statistics.median(theirs[size] / ours[size] for theirs, ours in zip(library, ring)) for size in ring[0])
    print("  by size:", " ".join(f"{speed:.2f}" for speed in by_size))


def against_gloo(count: int) -> None:
    peer = build_peer("mpicxx", "gloo_all_gather.cpp", "-DOMPI_SKIP_MPICXX", "-lgloo", "-pthread")
    gloo: list[Curve] = []
    ring: list[Curve] = []
    for _ in range(count):
        # Gloo has a thread of its own for the sockets, so its ranks stay unbound and yield while MPI waits.
        relaxed = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
        gloo.append(column(output_of([*TCP, *relaxed, peer, tempfile.mkdtemp(dir=SCRATCH)])))
        ring.append(curve(collscope("all-gather", "--launcher", " ".join(TCP), "--backend", "ring"), "ring"))
    closest = min(ring[0], key=lambda size: statistics.median(theirs[size] / ours[size] for theirs, ours in zip(gloo, ring)))
    report("all-gather over Gloo, on loopback TCP", ratio(gloo, ring))
    report(f"  at the closest size, {closest} B", ratio(gloo, ring, [closest]), "goal 1")


def main() -> None:
    count = repeats(__doc__, 9)
    against_mpi("all-reduce", 4 * MIB, count, "goal 1.4")
    against_mpi("all-gather", 64 * KIB, count, "goal 0.95")
    against_gloo(count)


if __name__ == "__main__":
    main()
