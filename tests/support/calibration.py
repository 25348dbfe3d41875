"""Miscalibrated scores, and their calibration errors from pandas."""

import numpy as np
import pandas as pd
from scipy.special import expit


def generate_miscalibrated_rows(row_count, mean_logit, seed=0):
    """Return probabilities that are unbiased overall, too low in the low deciles and too high in the top one."""
    random = np.random.default_rng(seed)
    logit = random.normal(mean_logit, 0.7, row_count)
    probability = expit(mean_logit + 1.6 * (logit - mean_logit) - 0.37)
    return pd.DataFrame({"y": random.random(row_count) < expit(logit), "p": probability})


def compute_decile_gaps(rows):
    deciles = rows[["p", "y"]].groupby(pd.qcut(rows.p, 10, labels=False)).mean()
    return (deciles.p - deciles.y).abs()
