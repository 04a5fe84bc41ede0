"""Compile the files that standard input lists, each to a file named by its number in the list.

usage: compile.py ROOT OUTPUT
"""

import json
import os
import py_compile
import sys
import warnings


def main() -> None:
    root, output = sys.argv[1:]
    paths, workers = json.load(sys.stdin), min(8, len(os.sched_getaffinity(0)))
    warnings.simplefilter("ignore")
    for worker in range(workers):
        if os.fork() == 0:
            for number in range(worker, len(paths), workers):
                source = os.path.join(root, paths[number])
                py_compile.compile(source, os.path.join(output, str(number)))
            return
    for _ in range(workers):
        os.wait()


if __name__ == "__main__":
    main()
