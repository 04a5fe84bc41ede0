"""A scripted stand-in for a real agent: it cites the rule and the code, then mends the code."""

import json
from pathlib import Path

WRONG = "max(min(backoff, LONGEST_WAIT), retry_after)"
RIGHT = "min(max(backoff, retry_after), LONGEST_WAIT)"


def cite(path, words):
    lines = Path(path).read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if words in line)
    return {"path": path, "start_line": number, "end_line": number, "quote": lines[number - 1]}


finding = {
    "summary": "Retry-After is applied after the cap, so a receiver can ask for any wait.",
    "citations": [cite("SPEC.md", "No wait is longer"), cite("courier/retry.py", WRONG)],
}
Path("result.json").write_text(json.dumps({"finding": finding}))

source = Path("courier/retry.py")
source.write_text(source.read_text().replace(WRONG, RIGHT))
