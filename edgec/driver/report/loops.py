"""Finds the loop that matters in a kernel's assembly."""

from __future__ import annotations

import re

_LABEL = re.compile(r"(\.LBB\w+):")
_BRANCH = re.compile(r"\s+(?:b|b\.\w+|cbn?z|tbn?z)\s.*?(\.LBB\w+)")
_MULTIPLY = re.compile(r"\s+(?:[su]dot|usdot|[su]mmla|[su]mlal2?|[su]mull2?|f?mla|cnt)\s")


def inner_loop(assembly: str) -> list[str]:
    """The innermost loop with the most multiplies, or else the longest; no lines for code without a loop."""
    stripped = (line.partition("//")[0].rstrip().expandtabs() for line in assembly.splitlines())
    lines = [line for line in stripped if _LABEL.match(line) or re.match(r"\s+[a-z]", line)]
    starts: dict[str, int] = {}
    spans = []
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            starts[label[1]] = number
        elif (branch := _BRANCH.match(line)) and branch[1] in starts:
            spans.append((starts[branch[1]], number))
    innermost = [
        lines[start : end + 1]
        for start, end in spans
        if not any(start <= other[0] and other[1] <= end and other != (start, end) for other in spans)
    ]
    return max(innermost, key=lambda loop: (sum(bool(_MULTIPLY.match(line)) for line in loop), len(loop)), default=[])
