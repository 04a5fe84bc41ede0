"""The program that holds a user's Forge: a line of JSON in for each call, and a line out.

It imports nothing from traaviis, since Forge claims top-level names and changes the interpreter.
"""

import json
import os
import signal
import sys
from importlib import import_module


def main(folder: str, lifeline: int, channel: int) -> None:
    # A process and not a thread: a fold that holds the interpreter's lock must end too.
    if os.fork() == 0:
        os.close(channel)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    for descriptor in (lifeline, channel):
        os.set_inheritable(descriptor, False)
    sys.path.insert(0, folder)
    with open(channel, "rb") as calls, open(os.dup(channel), "w", encoding="ascii") as answers:
        for line in calls:
            name, arguments, options = json.loads(line)
            try:
                found = getattr(import_module("forge_api"), name)
                value = found(*arguments, **options) if callable(found) else found
                answer = json.dumps({"value": value}, default=str)
            except Exception as failure:
                answer = json.dumps({"raised": f"{type(failure).__name__}: {failure}"})
            answers.write(answer + "\n")
            answers.flush()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
