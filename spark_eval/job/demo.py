"""Synthetic predictions for the demo and the example job files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_eval.core.arrays import Array

DEFAULT_ROW_COUNT = 2_000_000
DAYS = np.arange("2026-12-01", "2026-12-08", dtype="datetime64[D]")


def _compute_sigmoid(values: Array) -> Array:
    return 1 / (1 + np.exp(-values))


def generate_loans(row_count: int) -> pa.Table:
    """Generate loans with two default models. The challenger is stronger, and both are weakest on brokered loans."""
    generator = np.random.default_rng(1)
    product = generator.choice(["card", "car loan", "mortgage", "overdraft"], row_count, p=[0.45, 0.25, 0.2, 0.1])
    channel = generator.choice(["branch", "online", "broker"], row_count, p=[0.35, 0.55, 0.1])
    base_logit = -3.6 + 0.5 * (product == "overdraft") - 0.8 * (product == "mortgage")
    shared_risk, challenger_risk, hidden_risk = generator.normal(size=(3, row_count))
    shared_risk, challenger_risk = shared_risk * np.where(channel == "broker", 0.6, 1.1), 0.45 * challenger_risk
    champion = _compute_sigmoid(base_logit + shared_risk + 0.3)
    return pa.table(
        {
            "loan_id": np.arange(row_count),
            "day": generator.choice(DAYS, row_count),
            "product": product,
            "channel": channel,
            "champion": champion,
            "challenger": _compute_sigmoid(base_logit + shared_risk + challenger_risk + 0.1),
            "points": np.rint(500 - 35 * np.log(champion / (1 - champion))).astype(np.int32),
            "status": np.where(
                generator.random(row_count)
                < _compute_sigmoid(base_logit + shared_risk + challenger_risk + 0.5 * hidden_risk),
                "bad",
                "good",
            ),
        }
    )


def generate_impressions(row_count: int) -> tuple[pa.Table, pa.Table]:
    """Generate ad impressions with a click model, and the table of the clicked ones."""
    generator = np.random.default_rng(2)
    user = generator.integers(0, max(row_count // 40, 1), row_count)
    logit = -4.6 + generator.normal(0, 0.7, user.max() + 1)[user] + generator.normal(0, 0.9, row_count)
    columns = {"impression_id": np.arange(row_count), "day": generator.choice(DAYS, row_count), "user_id": user}
    columns |= {
        "device": generator.choice(["android", "ios", "desktop"], row_count),
        "p_click": _compute_sigmoid(logit),
    }
    return pa.table(columns), pa.table(
        {"impression_id": np.flatnonzero(generator.random(row_count) < _compute_sigmoid(logit))}
    )


def generate_payments(row_count: int) -> tuple[pa.Table, pa.Table]:
    """Generate two days of payments and their chargebacks. On the second day, Android scores in Brazil are noise."""
    generator = np.random.default_rng(3)
    paid_at = np.datetime64("2026-12-06", "us") + np.sort(generator.integers(0, 2 * 86_400, row_count)) * 1_000_000
    device, country = (
        generator.choice(["android", "ios", "web"], row_count),
        generator.choice(["BR", "DE", "US"], row_count),
    )
    risk = _compute_sigmoid(generator.normal(-5.5, 1.8, row_count))
    fraud = np.flatnonzero(generator.random(row_count) < risk)
    is_broken = (paid_at >= DAYS[-1]) & (device == "android") & (country == "BR")
    columns = {"payment_id": np.arange(row_count), "paid_at": paid_at, "device": device, "country": country}
    columns |= {"value": generator.lognormal(3.5, 1, row_count).round(2), "risk": np.where(is_broken, risk[::-1], risk)}
    reported_on = paid_at[fraud].astype("datetime64[D]") + generator.integers(1, 14, len(fraud))
    return pa.table(columns), pa.table({"payment_id": fraud, "reported_on": reported_on})


def generate_tickets(row_count: int) -> pa.Table:
    """Generate support tickets, with a router's probability for each team."""
    generator, teams = np.random.default_rng(4), np.array(["billing", "delivery", "returns", "technical"])
    odds = np.exp(generator.normal([0.8, 0.4, -0.6, 0], 2, (row_count, 4)))
    probabilities = pa.FixedSizeListArray.from_arrays((odds / odds.sum(axis=1, keepdims=True)).ravel(), 4)
    return pa.table(
        {
            "team": teams[(odds / generator.exponential(size=(row_count, 4))).argmax(axis=1)],
            "probability": probabilities,
        }
    )


def generate_searches(row_count: int) -> pa.Table:
    """Generate twenty search results per query, scored by two rankers."""
    generator, query = np.random.default_rng(5), np.arange(row_count) // 20
    latent_relevance = generator.normal(size=row_count)
    columns = {
        "query_id": query,
        "market": np.array(["DE", "US"])[query % 2],
        "relevance": np.digitize(latent_relevance, [1.3, 2.2]),
    }
    return pa.table(
        columns
        | {
            name: latent_relevance + generator.normal(0, noise, row_count)
            for name, noise in (("current", 1.3), ("candidate", 1.2))
        }
    )


def write_tables(directory: Path, row_count: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    tables = {
        "loans": generate_loans(row_count),
        "tickets": generate_tickets(row_count // 10),
        "searches": generate_searches(row_count // 10),
    }
    tables["impressions"], tables["clicks"] = generate_impressions(row_count)
    tables["payments"], tables["chargebacks"] = generate_payments(row_count // 5)
    for name, table in tables.items():
        pq.write_table(table, directory / f"{name}.parquet")
