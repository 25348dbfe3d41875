"""Simulated correct models, and models with injected faults. The tests run a few trials, and the benchmarks many."""

import re

import numpy as np
import pandas as pd

from tests.support.datasets import sigmoid

FEATURES = ["strong", "twin", "noise", "country", "device", "gappy"]
CORRECT_MODEL_SCENARIOS = ("plain", "ties", "rare", "weights", "clusters")
FAULTS = ("shuffled", "level", "flipped")


def simulate_correct_model(row_count, seed, scenario="plain"):
    """Return rows and options. The label depends only on the score, which `strong` and `twin` largely determine."""
    generator = np.random.default_rng(seed)
    row_count = row_count // 4 if scenario == "clusters" else row_count
    strong = generator.normal(size=row_count)
    country = generator.choice(list("ABCDEFGH"), row_count, p=[0.3, 0.2, 0.1, 0.1, 0.1, 0.1, 0.06, 0.04])
    z = 1.2 * strong + 0.5 * (country == "B") + generator.normal(0, 0.5, row_count) - (7 if scenario == "rare" else 2)
    s = sigmoid(np.round(z) if scenario == "ties" else z)
    frame = pd.DataFrame(
        {"y": (generator.random(row_count) < s).astype("int8"), "s": s, "strong": strong, "country": country}
    )
    frame["twin"], frame["noise"] = strong + generator.normal(0, 0.2, row_count), generator.random(row_count)
    frame["device"], frame["gappy"] = (
        generator.integers(0, 2, row_count),
        np.where(generator.random(row_count) < 0.1, np.nan, z),
    )
    if scenario == "weights":
        return frame.assign(w=generator.lognormal(0, 1, row_count)), {"weight": "w"}
    if scenario == "clusters":
        return frame.assign(user=frame.index).loc[frame.index.repeat(generator.integers(1, 8, row_count))], {
            "cluster": "user"
        }
    return frame, {}


def simulate_faulty_model(row_count, seed, fault):
    """Return rows with `fault` injected into 2% of them, and the mask of those rows."""
    frame = simulate_correct_model(row_count, seed)[0]
    fault_mask = (
        (frame.country == "H") & (frame.device == 1) if seed % 2 else (frame.country == "C") & (frame.noise < 0.2)
    )
    z = np.log(frame.s / (1 - frame.s))[fault_mask].to_numpy()
    faulty_logits = {"shuffled": np.random.default_rng(seed).permutation(z), "level": z - 0.7, "flipped": -4 - z}[fault]
    frame.loc[fault_mask, "s"] = sigmoid(faulty_logits)
    return frame, fault_mask


def is_fault_ranked_first(weak_segments, frame, fault_mask):
    """Return whether the first weak segment, used as a filter, overlaps the faulty rows with a Jaccard index > 0.8."""
    if weak_segments.empty:
        return False
    condition = re.sub(r"NOT isnan\((\w+)\)", r"\1.notna()", weak_segments.segment[0])
    segment_mask = frame.eval(condition.replace(" AND ", " and ").replace(" = ", " == ").replace(" IS NULL", ".isna()"))
    return (segment_mask & fault_mask).sum() / (segment_mask | fault_mask).sum() > 0.8
