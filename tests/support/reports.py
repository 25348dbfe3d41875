"""Results that together cover every section of the report."""

import html
import re

import numpy as np
import pandas as pd

import spark_eval
from spark_eval import Gate, evaluate
from spark_eval.report.page import render_report
from tests.support.datasets import generate_multiclass_rows, generate_predictions

MARKUP_MODEL_NAME, MARKUP_SEGMENT_VALUE = '=1+1 <b>模型</b> "$x$" %{meta}', "</script><img src=x onerror=alert(1)>"
LONG_MODEL_NAME_TEMPLATE = (
    "retail_unsecured_personal_loans_application_scorecard_{}_gradient_boosted_recalibrated_on_the_full_book"
)


def make_markup_result():
    """Return a result whose names and values are HTML, LaTeX, Plotly templates and spreadsheet formulas."""
    frame = generate_predictions(4000).rename(columns={"other": MARKUP_MODEL_NAME})
    frame = frame.replace({"US": MARKUP_SEGMENT_VALUE, "FR": "=cmd|x"})
    result = evaluate(frame, "y", ["s", MARKUP_MODEL_NAME], by="country")
    result.check([Gate("auc", min=0.99, model=MARKUP_MODEL_NAME)])
    result.analyses["history"] = pd.concat([result.metrics.assign(date=f"2027-01-0{day}") for day in (1, 2)])
    result.analyses["=mine/../[1]"] = pd.DataFrame(
        {"@note": ["=HYPERLINK(1)", MARKUP_SEGMENT_VALUE], "year": [2026, 2027]}
    )
    return result


def make_credit_result(store_directory):
    """Return the last of 14 monthly runs of two models with long names, with every table that has a chart."""
    models = [LONG_MODEL_NAME_TEMPLATE.format("v1"), LONG_MODEL_NAME_TEMPLATE.format("v2")]
    features = ["country", "device", "income"]
    for month in range(1, 15):
        frame = generate_predictions(30_000, month).rename(columns={"other": models[0], "s": models[1]})
        frame["income"] = (30_000 * (1.2 - frame[models[0]]) * (1 + month / 100)).round()
        frame["value"] = np.random.default_rng(month).lognormal(4, 1, len(frame))
        if month == 14:
            frame.loc[frame.country == "US", models] = frame[models].to_numpy()[: (frame.country == "US").sum()]
        result = evaluate(frame, "y", models, by=["country", ("country", "device")], amount="value")
        result.save(store_directory, "cards", period := str(pd.Period("2025-10") + month))
        if month == 1:
            development_frame, development = frame, result
    result.run |= {"name": "Cards", "date": period}
    characteristics = spark_eval.characteristics(frame, features, "y", reference=development_frame)
    result.analyses |= {
        "history": spark_eval.history(store_directory, "cards", totals_only=True),
        "grades": result.grades([0.05, 0.1, 0.2, 0.4], names=list("ABCDE")),
        "weak_segments": spark_eval.weak_segments(frame, "y", models, features),
        "characteristics": characteristics.summary,
        "characteristic_bands": characteristics.bands,
        "swap_sets": result.swap_sets(*models[::-1], depth=0.2),
        "psi": result.psi(development),
        "psi_bands": result.psi_bands(development),
        "top": result.gains(top=[100, 1000]),
        "Approvals by branch": pd.DataFrame({"branch": ["North", "South"], "rate": [0.61, 0.58]}),
    }
    result.compare_samples(development)
    result.explain(spark_eval.load(store_directory, "cards", "2026-11"))
    result.check(
        [
            Gate("gini", min=0.3, warn_min=0.5, segments="each"),
            Gate("psi", max=0.25, warn_max=0.1),
            Gate("jeffreys_p_value", table="grades", min=0.01, warn_min=0.05),
        ]
    )
    return result


def make_multiclass_result():
    classes = ["cat", "dog", "horse", "a class with a rather long name", "=bird"]
    result = spark_eval.evaluate_multiclass(
        generate_multiclass_rows(5000, classes), "y", ["p", "q"], classes=classes, by="country"
    )
    result.check(Gate("accuracy", min=0.4, warn_min=0.5))
    return result


def make_ranking_result():
    frame = generate_predictions(8000).assign(market=lambda rows: rows.user % 3, user=lambda rows: rows.user % 300)
    return spark_eval.evaluate_ranking(frame, "y", ["other", "s"], "user", k=[1, 3, 5, 10], by="market")


def make_many_segment_result(model_count=2):
    frame = generate_predictions(300_000).assign(shop=lambda rows: rows.index % 10_000)
    scores = {f"m{index}": frame.s * (1 - index / 9) + frame.other * index / 9 for index in range(model_count)}
    result = evaluate(frame.assign(**scores), "y", list(scores), by="shop")
    result.check(Gate("auc", min=0.2, warn_min=0.4, segments="each"))
    return result


def render_page_text(result):
    page = render_report(result)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page[page.index("<main>") : page.index("</main>")])).split())
