"""A scripted stand-in for a real agent: it reads its task, and edits the workspace in place."""

import json
import os
from pathlib import Path

task = json.loads(Path(os.environ["TRVS_TASK"]).read_text(encoding="utf-8"))
print("objective:", task["objective"])

source = Path("averages.py")
fixed = "return (ordered[middle] + ordered[-middle - 1]) / 2"
source.write_text(source.read_text().replace("return ordered[middle]", fixed))
