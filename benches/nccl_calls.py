"""Compares what `watch` recorded with the calls that tests/programs/nccl_rank.c says it made."""

from __future__ import annotations

from collections import Counter

from harness import Json

EXACT, UNTIMED, NOT_SEEN = "exact", "no time", "not seen"


class Mismatch(Exception):
    """A call is wrong, or is missing without a finding that says so."""


def verdict(printed: str, report: Json) -> str:
    """Calls that are hidden or untimed are acceptable only with a `not-seen` warning."""
    lines = [line.split() for line in printed.splitlines() if line.startswith("nccl") and line.split()[-1].isdigit()]
    made = Counter((words[0], int(words[1])) for words in lines)
    sent = Counter((int(words[2]), int(words[3])) for words in lines if words[0] == "ncclSend")
    rows = [row for row in report["watch"]["calls"] if row["function"].startswith("nccl")]
    counted: Counter[tuple[str, int]] = Counter()
    for row in rows:
        counted[row["function"], row["bytes"]] += row["calls"]
    gaps = " ".join(found["message"] for found in report["findings"] if (found["kind"], found["severity"]) == ("not-seen", "warning"))
    others = [found["message"] for found in report["findings"] if found["kind"] in ("hang", "mismatched-collectives", "rank-died")]
    if not made or others or counted - made:
        raise Mismatch(f"made {dict(made)}, and counted {dict(counted)}. {' '.join(others)}")
    if made - counted:
        if not any(words in gaps for words in ("not counted", "does not report", "apart from those", "call was seen")):
            raise Mismatch(f"{dict(made - counted)} are missing in silence")
        return NOT_SEEN
    if sent != {(pair["from_rank"], pair["to_rank"]): pair["messages"] for pair in report["watch"]["traffic"]}:
        raise Mismatch(f"sent {dict(sent)}, and recorded {report['watch']['traffic']}")
    if "no time" in gaps:
        return UNTIMED
    if gaps or not all(row["time_ns"] for row in rows):
        raise Mismatch(f"all calls are counted, but times are missing in silence or a warning is needless: {gaps}")
    return EXACT
