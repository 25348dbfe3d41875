"""Save a run to the store in the first argument, in a process that is killed before its nth file system change.

Each line of standard input gives an n, and the process's exit code is printed in reply. The processes are forked from
this one, so that the libraries are imported only once.
"""

import itertools
import os
import signal
import sys

import pandas as pd

from spark_eval import evaluate
from spark_eval.backends.files.filesystem import ArrowFileSystem


def save_until_killed(store, fatal_step):
    steps = itertools.count()

    def wrap_method(method):
        def call_or_kill(*arguments):
            if next(steps) == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*arguments)

        return call_or_kill

    for name in ("create_file", "move_file", "delete_path"):
        setattr(ArrowFileSystem, name, wrap_method(getattr(ArrowFileSystem, name)))
    evaluate(pd.DataFrame({"y": [0, 1], "s": [1, 2]}), "y", "s").save(store, "m", "2027-01-01T09")


for line in sys.stdin:
    child_pid = os.fork()
    if child_pid == 0:
        save_until_killed(sys.argv[1], int(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
