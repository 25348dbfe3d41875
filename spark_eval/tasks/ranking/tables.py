"""The tables of a ranking result."""

from spark_eval.analysis.table_spec import TableSpec, index_tables
from spark_eval.tasks.ranking import ranking_tables

TABLES = index_tables(
    TableSpec(
        "metrics",
        key_columns=("k",),
        display_columns=(
            *("k", "groups", "groups_left_out", "ndcg", "interval", "map", "mrr"),
            *("precision", "recall", "hit_rate", "rows_unretrieved", "note"),
        ),
    ),
    TableSpec(
        "compare",
        title="Paired comparison",
        description="Each model less its baseline, tested on the rows that both scored.",
        compute=ranking_tables.compare,
        key_columns=("k", "metric"),
        display_columns=("baseline", "k", "metric", "difference", "ci_low", "ci_high", "p_value", "note"),
        identifies_requests=True,
        required_columns=("model", "segment", "baseline", "p_value"),
    ),
)
