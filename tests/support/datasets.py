"""Generators and constants for test inputs."""

import numpy as np
import pandas as pd

from spark_eval import evaluate

SCORE_DISTRIBUTIONS = (
    "click rates", "rare", "balanced", "saturated", "narrow", "large offset", "logits", "points", "float32", "decimals",
    "one common score", "sorted by score", "sorted by label", "infinities and zeros", "wide weights",
)  # fmt: skip
FOUR_LABELS, FOUR_SCORES = [0, 0, 1, 1], [0.25, 0.5, 0.375, 0.75]
FOUR_LABEL_SCORE_PAIRS = list(zip(FOUR_LABELS, FOUR_SCORES, strict=True))
FOUR_ROWS = pd.DataFrame({"y": FOUR_LABELS, "s": FOUR_SCORES})
KEY_TEST_LABELS, KEY_TEST_SCORES = [0, 1, 0, 1], [0.1, 0.6, 0.7, 0.9]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def generate_predictions(row_count, seed=0):
    """Return a label, the scores of two correlated models, a weight and three segment columns."""
    generator = np.random.default_rng(seed)
    z = generator.normal(-1.5, 1.2, row_count)
    return pd.DataFrame(
        {
            "y": (generator.random(row_count) < sigmoid(z)).astype("int32"),
            "s": sigmoid(z),
            "other": sigmoid(z + generator.normal(0, 0.6, row_count)),
            "w": generator.uniform(0.2, 5, row_count),
            "country": generator.choice(["DE", "FR", "US"], row_count, p=[0.6, 0.3, 0.1]),
            "device": generator.integers(0, 2, row_count),
            "user": generator.integers(0, row_count // 8, row_count),
        }
    )


def generate_distribution_rows(name, row_count, seed=0, drift=0.0):
    generator = np.random.default_rng(seed)
    z = generator.normal(drift, 1, row_count)
    offset = {"click rates": -6.9, "rare": -13.5, "balanced": 0, "narrow": 0}.get(name, -2)
    probability = sigmoid(z * (2 if name == "rare" else 1) + offset)
    y = (generator.random(row_count) < probability).astype("int32")
    if name == "rare":
        y[np.argsort(z)[[-3, -row_count // 50]]] = 1
    scores = {
        "saturated": lambda: np.clip(sigmoid(np.maximum(np.where(z < 0, 200, 12) * z, -700)), 1e-300, 1 - 1e-15),
        "narrow": lambda: 0.5 + 1e-7 * np.tanh(z),
        "large offset": lambda: 1e9 + z,
        "logits": lambda: 3 * z - 1,
        "points": lambda: np.clip(np.rint(600 + 70 * z), 300, 850).astype("int32"),
        "float32": lambda: probability.astype("float32"),
        "decimals": lambda: np.round(probability, 4),
        "one common score": lambda: np.where(generator.random(row_count) < 0.9, 0.125, probability),
        "infinities and zeros": lambda: np.select([z > 2.5, z < -2.5, abs(z) < 0.05], [np.inf, -np.inf, 0.0 * z], z),
    }
    frame = pd.DataFrame({"y": y, "s": scores.get(name, lambda: probability)()})
    if name == "wide weights":
        frame["w"] = 10 ** generator.uniform(-6, 6, row_count)
    return frame.sort_values("s" if name == "sorted by score" else "y") if name.startswith("sorted") else frame


def generate_multiclass_rows(row_count, classes="abcd", seed=0, decimals=None):
    """Return a label, two models' probability arrays, a weight and a segment column."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 1.2, (row_count, len(classes))) + np.linspace(0, 1, len(classes))
    class_indices = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    frame = pd.DataFrame({"y": np.array(list(classes))[class_indices], "w": generator.uniform(0.2, 5, row_count)})
    for name, noise in (("p", 0), ("q", 1)):
        probabilities = np.exp(logits + generator.normal(0, noise, logits.shape))
        probabilities = probabilities if decimals is None else np.round(probabilities, decimals) + 1
        frame[name] = list(probabilities / probabilities.sum(axis=1, keepdims=True))
    return frame.assign(country=generator.choice(["DE", "FR"], row_count, p=[0.7, 0.3]))


PREDICTIONS = generate_predictions(20_000)


def evaluate_by_country(rows, **options):
    return evaluate(rows, "y", "s", by="country", **options)
