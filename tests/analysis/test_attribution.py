"""`explain`: mix and performance effects, with several breakdowns and on roll-ups."""

import itertools

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate, merge, rollup
from spark_eval.analysis.attribution import format_top_causes, select_leading_breakdown
from spark_eval.core import limits
from tests.support.datasets import evaluate_by_country, generate_predictions


def make_rows(seed, noise_query="y < 0", row_count=12_000):
    """Return rows whose scores are noise where `noise_query` holds. One region has 90% of the rows."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "y": random.integers(0, 2, row_count),
            "product": random.choice(list("abc"), row_count),
            "channel": random.choice(["branch", "online", "broker"], row_count, p=[0.2, 0.5, 0.3]),
            "region": random.choice(["home", "abroad"], row_count, p=[0.9, 0.1]),
        }
    )
    return rows.assign(s=random.normal(size=row_count) + 1.5 * (rows.y - 0.5) * ~rows.eval(noise_query))


def assert_blocks_add_up(table):
    for _, block in table.groupby(["model", "breakdown"]):
        total, change = block.iloc[0], (block.mix + block.performance).to_numpy()
        assert total.segment == "all"
        assert change[1:].sum() == pytest.approx(change[0])
        assert abs(change[0] - (total.auc_after - total.auc_before)) <= total.error_bound + 1e-12


@pytest.mark.parametrize(
    ("noise_query", "expected"),
    [
        ("channel == 'branch'", "channel=branch"),
        ("product == 'b'", "product=b"),
        ("product == 'b' and channel == 'online'", "product=b, channel=online"),
    ],
)
def test_explain_several_breakdowns_ranks_degraded_segment_first(noise_query, expected):
    tables = []
    breakdowns = ["region", "product", "channel", ("product", "channel")]
    for by in itertools.islice(itertools.permutations(breakdowns), 0, None, 9):
        before, after = (evaluate(rows, "y", "s", by=list(by)) for rows in (make_rows(0), make_rows(1, noise_query)))
        tables.append(after.explain(before))
        pd.testing.assert_frame_equal(tables[-1], tables[0])
    table = tables[0]
    assert table.segment[1] == select_leading_breakdown(table).segment[1] == expected
    assert format_top_causes(table, "s").startswith(f"the performance of {expected} (")
    assert set(table.breakdown) == {"region", "product", "channel", "product, channel"}
    assert_blocks_add_up(table)
    assert set(after.explain(before, by="region").breakdown) == {"region"}


def test_explain_with_too_fine_breakdown_notes_it_last(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPLAINED_SEGMENTS", 2)
    before, after = (evaluate(make_rows(seed, row_count=500), "y", "s", by=["product", "region"]) for seed in (0, 1))
    table = after.explain(before)
    assert list(table.breakdown) == ["region"] * 3 + ["product"]
    assert "3 segments to explain" in table.note[3]
    assert np.isnan(table.performance[3])
    with pytest.raises(SparkEvalError, match="3 segments to explain"):
        after.explain(before, by="product")


def test_explain_on_rollup_keeps_bound(tmp_path):
    for day in (1, 2, 3):
        evaluate(make_rows(day), "y", "s", by=["product", "channel"]).save(tmp_path, "run", f"2027-01-0{day}")
    after = evaluate(make_rows(9, "channel == 'branch'"), "y", "s", by=["product", "channel"])
    table = after.explain(rollup(tmp_path, "run", "2027-01-01", "2027-01-03"))
    assert_blocks_add_up(table)
    assert table.error_bound.max() < 0.005


def test_explain_breakdown_of_only_some_pooled_runs_is_rejected():
    complete, partial = (
        evaluate(make_rows(0, row_count=500), "y", "s", by=by) for by in (["product", "region"], "region")
    )
    pooled = merge([complete, partial])
    table = complete.explain(pooled)
    assert_blocks_add_up(table[table.breakdown == "region"])
    assert "only some of the pooled runs" in table.note.iloc[-1]
    with pytest.raises(SparkEvalError, match="only some of the pooled runs"):
        pooled.explain(complete, by="product")


def explain_change(before, after):
    table = after.explain(before).set_index("segment")
    assert table.mix["all"] + table.performance["all"] == pytest.approx(after.auc - before.auc, abs=1e-3)
    assert list(table.loc["all", ["mix", "performance"]]) == pytest.approx(
        list(table.drop("all")[["mix", "performance"]].sum())
    )
    return table


def test_explain_changed_segment_weights_attributes_to_mix():
    frame = generate_predictions(30_000).assign(s=lambda rows: rows.s.mask(rows.country == "US", rows.w / 20))
    after = frame.assign(w=np.where(frame.country == "US", 6, 1))
    table = explain_change(evaluate_by_country(frame), evaluate_by_country(after, weight="w"))
    assert table.mix["all"] < -0.03
    assert table.performance.abs().max() < 1e-3


def test_explain_degraded_segment_attributes_to_its_performance():
    frame = generate_predictions(30_000)
    degraded = frame.assign(s=frame.s.mask(frame.country == "FR", frame.s.to_numpy()[::-1]))
    table = explain_change(evaluate_by_country(frame), evaluate_by_country(degraded))
    assert table.performance["country=FR"] == pytest.approx(table.performance["all"], rel=0.02)
    assert table.p_value["country=FR"] < 1e-9
    assert table.mix.abs().max() < 1e-9


def test_explain_added_and_removed_segments_have_zero_share():
    frame = generate_predictions(9000)
    table = explain_change(evaluate_by_country(frame), evaluate_by_country(frame.replace({"US": "JP"})))
    assert (table.share_before["country=JP"], table.share_after["country=US"]) == (0, 0)
    with pytest.raises(SparkEvalError, match="breakdown"):
        evaluate_by_country(frame).explain(evaluate(frame, "y", "s"))
    before, after = (evaluate(rows, "y", "s", by="bands(w, 3)") for rows in (frame, frame.assign(w=frame.w + 1)))
    with pytest.raises(SparkEvalError, match="same edges"):
        after.explain(before)
