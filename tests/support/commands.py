"""The input and flags that the command line tests and job tests share."""

import pandas as pd

from tests.support.datasets import generate_predictions

DATED_PREDICTIONS = generate_predictions(3000).assign(
    day=lambda rows: (pd.Timestamp("2027-01-01") + pd.to_timedelta(rows.device, "D")).dt.date
)
LABEL_AND_SCORE_FLAGS = ["--label", "y", "--score", "s"]
