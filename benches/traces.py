#!/usr/bin/env python3
"""`report` on torch.profiler's traces: whom it names, and its speed and figures beside Holistic Trace Analysis.

COLLSCOPE_BENCH_TRACES may name a folder whose subfolders have traces from real GPUs, to compare the figures on.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import COLLSCOPE, ROOT, SCRATCH, TORCHRUN, Json, output_of, repeats, report

PEER = ROOT / "target/hta"
# Prints each rank's time in communication kernels, in microseconds, and the percentage of it that compute overlaps.
WITH_PEER = """
import json, sys
from hta.trace_analysis import TraceAnalysis
from hta.utils.utils import is_comm_kernel, merge_kernel_intervals
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
overlaps, names, figures = analysis.get_comm_comp_overlap(visualize=False), analysis.t.symbol_table.get_sym_table(), {}
for rank, overlap in zip(overlaps["rank"], overlaps["comp_comm_overlap_pctg"]):
    events = analysis.t.get_trace(rank)
    wanted = [index for index, name in enumerate(names) if is_comm_kernel(name)]
    merged = merge_kernel_intervals(events[events["stream"].ne(-1) & events["name"].isin(wanted)].copy())
    figures[int(rank)] = [float((merged["end"] - merged["ts"]).sum()), float(overlap)]
print(json.dumps(figures))
"""


def analysed(folder: Path) -> Json:
    return dict(json.loads(output_of([COLLSCOPE, "report", str(folder), "--format", "json"])))


def planted(count: int) -> None:
    def accused(seconds: float) -> list[Json]:
        folder = SCRATCH / "fresh"
        shutil.rmtree(folder, ignore_errors=True)
        output_of([*TORCHRUN, "2", str(ROOT / "tests/programs/train.py"), "22", str(seconds), str(folder)])
        return [finding for finding in analysed(folder)["findings"] if finding["gain_s"] and finding["ranks"]]

    right = sum([(found["ranks"], "data loader" in found["message"]) for found in accused(0.02)] == [([1], True)] for _ in range(count))
    report("a slow data loader is named, with its rank", f"{right} of {count}", "goal 20 of 20")
    report("healthy jobs in which a rank is accused", f"{sum(bool(accused(0)) for _ in range(count))} of {count}", "goal 0")


def step_events(step: int) -> Iterator[Json]:
    """Made up: 2,000 operators with a kernel each, of which every hundredth is an all-reduce."""
    start = 1_700_000_000_000_000 + step * 200_000
    yield {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{step}", "pid": 9, "tid": 9, "ts": start, "dur": 200_000, "args": {}}
    for index in range(2000):
        at, number, is_call = start + 100 * index, 2000 * step + index + 1, index % 100 == 50
        shapes = {"External id": number, "Input Dims": [[64, 1024], [1024, 1024]], "Input type": ["float", "float"]}
        yield {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 9, "tid": 9, "ts": at + 1, "dur": 30, "args": shapes}
        launch = {"External id": number, "cbid": 211, "correlation": number}
        yield {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9, "ts": at + 5, "dur": 8, "args": launch}
        stream, name = (20, "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgs)") if is_call else (7, f"gemm_{index % 40}")
        call = {"Collective name": "allreduce", "In msg nelems": 1 << 20, "dtype": "Float", "Group size": 8, "Process Group Name": "0"}
        details = {**launch, "device": 0, "stream": stream, "grid": [8, 1, 1], "block": [256, 1, 1], **(call if is_call else {})}
        yield {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": at + 20, "dur": 900 if is_call else 70, "args": details}
        yield {"ph": "f", "cat": "ac2g", "name": "ac2g", "id": number, "pid": 0, "tid": stream, "ts": at + 20, "bp": "e"}


def generated(megabytes: int) -> Path:
    folder, size = SCRATCH / f"generated-{megabytes}", 0
    steps: list[str] = []
    folder.mkdir()
    while size < megabytes * 1e6:
        steps.append(",\n".join(json.dumps(event) for event in step_events(len(steps))))
        size += len(steps[-1])
    for rank in range(8):
        info = json.dumps({"backend": "nccl", "rank": rank, "world_size": 8})
        (folder / f"rank-{rank}.json").write_text(f'{{"schemaVersion": 1,\n"distributedInfo": {info},\n"traceEvents": [\n' + ",\n".join(steps) + "\n]}")
    return folder


def timed(command: list[str]) -> tuple[float, float]:
    """Seconds, and the megabytes of its largest process."""
    done = subprocess.run(["/usr/bin/time", "--format", "%e %M", *command], capture_output=True, text=True, check=True)
    seconds, kibibytes = done.stderr.split()[-2:]
    return float(seconds), int(kibibytes) * 1024 / 1e6


def speed(with_peer: list[str]) -> None:
    small, large = generated(20), generated(200)
    (short, _), (ours, memory) = (timed([COLLSCOPE, "report", str(folder)]) for folder in (small, large))
    theirs, their_memory = timed([*with_peer, str(large)])
    report("8 generated traces of 200 MB: its time over ours", f"{theirs / ours:.1f} ({theirs:.0f} s, {ours:.1f} s)", "goal 10")
    report("memory: ours, and its largest process", f"{memory:.0f} MB, {their_memory:.0f} MB", "goal 500 MB")
    report("our time for ten times the input", f"{ours / short:.1f} times", "goal 10")


def agreement(with_peer: list[str], folders: Path) -> None:
    for folder in sorted(folders.iterdir()):
        ranks = analysed(folder)["watch"]["ranks"]
        for rank, (micros, overlap) in json.loads(output_of([*with_peer, str(folder)]).splitlines()[-1]).items():
            own = ranks[int(rank)]
            nanos = own["collectives_ns"] + own["point_to_point_ns"]
            figures = f"{nanos / 1e3 / micros:.4f}; {100 * (1 - own['exposed_ns'] / nanos):.2f}%, {overlap:.2f}%"
            report(f"{folder.name}, rank {rank}: time over its; both overlaps", figures, "goal within 2%")


def main() -> None:
    count = repeats(__doc__, 20)
    if not PEER.exists():
        output_of([sys.executable, "-m", "pip", "install", "--quiet", "--target", str(PEER), "HolisticTraceAnalysis==0.5.0", "pandas<3"])
    with_peer = ["env", f"PYTHONPATH={PEER}", sys.executable, "-c", WITH_PEER]
    if real := os.environ.get("COLLSCOPE_BENCH_TRACES"):
        agreement(with_peer, Path(real))
    if count:
        planted(count)
        speed(with_peer)


if __name__ == "__main__":
    main()
