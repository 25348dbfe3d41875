"""For spark-submit: takes the arguments of `spark-eval monitor`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needs no install

from spark_eval.cli.main import script

script(["monitor", *sys.argv[1:]])
