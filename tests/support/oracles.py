"""Slow reference implementations, and assertions that compare results with them."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from spark_eval.core.bins import STORED_FIELDS, Bins
from spark_eval.metrics.histogram_pooling import pool_histograms


def compute_sklearn_metrics(y, s, w=None):
    y, s = np.asarray(y), np.asarray(s, dtype=float)
    w = None if w is None else np.asarray(w)
    finite_scores = np.clip(s, -1e300, 1e300)  # scikit-learn rejects infinity
    fpr, tpr, _ = sk.roc_curve(y, finite_scores, sample_weight=w, drop_intermediate=False)
    metrics = {
        "auc": sk.auc(fpr, tpr),
        "ks": np.abs(tpr - fpr).max(),
        "average_precision": sk.average_precision_score(y, finite_scores, sample_weight=w),
    }
    if s.min() >= 0 and s.max() <= 1:
        metrics |= {"log_loss": sk.log_loss(y, s, sample_weight=w), "brier": sk.brier_score_loss(y, s, sample_weight=w)}
    return metrics


def assert_within_error_bounds(row, frame, *, score="s", weight=None, tolerance=1e-4):
    """Assert that a `metrics` row is within its error bounds of scikit-learn, and the bounds within `tolerance`."""
    expected = compute_sklearn_metrics(frame["y"], frame[score], frame[weight] if weight else None)
    assert row["rows"] == len(frame)
    for name, factor in (("auc", 1), ("ks", 10), ("average_precision", 10)):
        assert abs(row[name] - expected[name]) <= row[f"{name}_error_bound"] + 1e-12, name
        assert row[f"{name}_error_bound"] <= factor * tolerance, name
    for name in ("log_loss", "brier"):
        if name in expected:
            assert row[name] == pytest.approx(expected[name], rel=1e-6 if tolerance else 1e-11, abs=0), name
        else:
            assert np.isnan(row[name])


def assert_counts_match_thresholds(table, frame, *, score="s", weight=None, sign=1):
    """Assert that `tp` and `fp` in each row of `table` equal the counts from filtering `frame` at its threshold."""
    s, y = sign * frame[score].to_numpy(dtype=float), frame["y"].to_numpy()
    w = frame[weight].to_numpy() if weight else np.ones(len(s))
    order = np.argsort(-s, kind="stable")
    flagged_counts = np.searchsorted(-s[order], -sign * table["threshold"].to_numpy(), side="right")
    for name, class_mask in (("tp", y == 1), ("fp", y == 0)):
        expected = np.append(0, np.cumsum((w * class_mask)[order]))[flagged_counts]
        np.testing.assert_allclose(table[name], expected, rtol=1e-11 if weight else 0)


def compute_pair_matrix(y, s):
    """Return 1, 0.5 or 0 for each positive (row) that ranks above, ties with or ranks below each negative (column)."""
    y, s = np.asarray(y), np.asarray(s, dtype=float)
    return (s[y == 1, None] > s[y == 0]) + 0.5 * (s[y == 1, None] == s[y == 0])


def compute_placement_values(y, s):
    """Return DeLong's placement value of every row, from mid-ranks."""
    from scipy.stats import rankdata

    y, values = np.asarray(y) == 1, rankdata(s)
    values[y] = (values[y] - rankdata(np.asarray(s)[y])) / (~y).sum()
    values[~y] = 1 - (values[~y] - rankdata(np.asarray(s)[~y])) / y.sum()
    return values


def compute_delong_estimate(y, values):
    """Return the mean and standard error from placement values, or from their differences."""
    y = np.asarray(y) == 1
    return values[y].mean(), np.sqrt(values[y].var(ddof=1) / y.sum() + values[~y].var(ddof=1) / (~y).sum())


def compute_obuchowski_se(y, values, cluster):
    """Return Obuchowski's standard error for clustered rows, from placement `values`."""
    rows = pd.DataFrame({"y": np.asarray(y), "v": values - values[np.asarray(y) == 1].mean(), "c": np.asarray(cluster)})
    positive_sums, negative_sums = (
        rows[rows.y == label].groupby("c").v.sum() / (rows.y == label).sum() for label in (1, 0)
    )
    cluster_count = rows.c.nunique()
    return np.sqrt(
        len(positive_sums) / (len(positive_sums) - 1) * (positive_sums**2).sum()
        + len(negative_sums) / (len(negative_sums) - 1) * (negative_sums**2).sum()
        + 2 * cluster_count / (cluster_count - 1) * (positive_sums * negative_sums).sum()
    )


def pool_summaries(histograms):
    """Return the pooled bins and sums of several single-group histograms."""
    bins = Bins.concat_groups(histograms)
    return pool_histograms({name: getattr(bins, name) for name in STORED_FIELDS}, bins.starts, 1.0)


def compute_sklearn_multiclass_metrics(y, probabilities, classes, weight=None):
    """Return scikit-learn's multiclass metrics. `classes` must be in sorted order, as scikit-learn expects."""
    y, probabilities, classes = np.asarray(y), np.stack(probabilities), list(classes)
    predicted, one_hot_labels = np.array(classes)[probabilities.argmax(axis=1)], y[:, None] == np.array(classes)
    weight_argument = {"sample_weight": weight}
    metrics = {
        "accuracy": sk.accuracy_score(y, predicted, **weight_argument),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, **weight_argument),
        "log_loss": sk.log_loss(y, probabilities, labels=classes, **weight_argument),
        "brier": np.average(np.square(probabilities - one_hot_labels).sum(axis=1), weights=weight),
        "kappa": sk.cohen_kappa_score(y, predicted, **weight_argument),
        "average_precision_macro": sk.average_precision_score(one_hot_labels, probabilities, **weight_argument),
    }
    if len(set(predicted)) > 1:  # otherwise MCC is undefined, and scikit-learn returns 0
        metrics["mcc"] = sk.matthews_corrcoef(y, predicted, **weight_argument)
    for average in ("macro", "weighted", "micro"):
        metrics[f"auc_ovr_{average}"] = sk.roc_auc_score(
            one_hot_labels, probabilities, average=average, **weight_argument
        )
    for average in ("macro", "weighted"):
        rates = sk.precision_recall_fscore_support(y, predicted, average=average, zero_division=0, **weight_argument)
        metrics |= {f"{name}_{average}": rate for name, rate in zip(("precision", "recall", "f1"), rates, strict=False)}
        if weight is None:
            metrics[f"auc_ovo_{average}"] = sk.roc_auc_score(y, probabilities, multi_class="ovo", average=average)
    return metrics
