"""Ranking results in commands, the store, gates and exports."""

import itertools
import json

import pandas as pd

import spark_eval
from spark_eval import Gate, evaluate_ranking
from spark_eval.cli.main import main
from tests.support.ranking import generate_ranked_lists


def test_ranking_command_stores_pools_gates_and_exports(run_cli, tmp_path):
    days, store = (
        [
            generate_ranked_lists(200, 10, seed).assign(query=lambda rows, seed=seed: rows["query"] + 300 * seed)
            for seed in (0, 1)
        ],
        tmp_path / "store",
    )
    for day_index, frame in enumerate(days):
        frame.to_parquet(tmp_path / f"2027-01-0{day_index + 1}.parquet")
    flags = ["--label", "y", "--score", "s", "--score", "new", "--group", "query", "--k", "1,5", "--by", "market"]
    gates = [
        "--gate",
        "{metric: recall, at: 5, baseline: s, min: 0}",
        "--gate",
        "{metric: ndcg, at: 5, previous: 1, min: -0.1}",
    ]
    run_cli(
        "ranking",
        tmp_path / "{date}.parquet",
        *flags,
        *gates,
        "--output",
        store,
        "--name",
        "r",
        "--from",
        "2027-01-01",
        "--to",
        "2027-01-02",
    )
    assert list(spark_eval.load(store, "r").analyses["gates"].status) == ["pass"] * 3
    pooled = spark_eval.rollup(store, "r", "2027-01-01", "2027-01-02")
    expected = evaluate_ranking(pd.concat(days), "y", ["s", "new"], "query", k=[1, 5], by="market")
    pd.testing.assert_frame_equal(pooled.metrics, expected.metrics)
    pd.testing.assert_frame_equal(pooled.compare("s", "new"), expected.compare("s", "new"))
    assert list(spark_eval.history(store, "r", totals_only=True).k) == [1, 5] * 4
    assert list(expected.check(Gate("mrr", at=1, min=0.99, model="s")).status) == ["fail"]
    output = run_cli(
        "ranking", tmp_path / "2027-01-01.parquet", *flags, "--compare", "new", "s", "--export", tmp_path / "out"
    )
    assert "hit_rate" in output
    assert len(pd.read_csv(tmp_path / "out/compare.csv")) == 3 * 2 * 6
    assert "the ranking has k=[1, 5]" in run_cli(
        "ranking", "nowhere", *flags, "--gate", "{metric: map, at: 3, min: 0}", code=2
    )


def test_ranking_command_item_counts_duplicates_once(tmp_path, capsys):
    path = tmp_path / "rows.csv"
    path.write_text("query,item,y,s\n1,a,1,0.9\n1,a,1,0.8\n1,b,0,0.7\n")
    options = {"--label": "y", "--score": "s", "--group": "query", "--item": "item", "--k": "2"}
    assert main(["ranking", str(path), "--json", *itertools.chain(*options.items())]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"][0]["precision"] == 0.5
