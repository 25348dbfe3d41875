"""The tables of a multiclass result."""

from spark_eval.analysis.table_spec import TableSpec, index_tables
from spark_eval.tasks.binary.tables import BAND_COLUMNS, CALIBRATION_COLUMNS
from spark_eval.tasks.multiclass import class_tables

TABLES = index_tables(
    TableSpec(
        "metrics",
        display_columns=(
            *("rows", "accuracy", "balanced_accuracy", "mcc", "kappa"),
            *("precision_macro", "recall_macro", "f1_macro", "f1_weighted", "note"),
        ),
    ),
    TableSpec(
        "per_class",
        title="Each class",
        description="How well each class is found, and told from all the others.",
        compute=class_tables.per_class,
        key_columns=("class",),
        bound_columns={"auc_ci_low": "auc_error_bound", "auc_ci_high": "auc_error_bound"},
        display_columns=("class", "rows", "precision", "recall", "f1", "auc", "average_precision", "note"),
        prints_totals_only=True,
    ),
    TableSpec(
        "confusion",
        title="Confusion",
        description="How often each actual class is predicted as each class.",
        compute=class_tables.confusion,
        key_columns=("actual", "predicted"),
        display_columns=("actual", "predicted", "rows", "share"),
        prints_totals_only=True,
    ),
    TableSpec(
        "top_k",
        title="Top-k accuracy",
        compute=class_tables.top_k,
        key_columns=("k",),
        display_columns=("k", "top_k_accuracy"),
        prints_totals_only=True,
    ),
    TableSpec(
        "one_vs_one",
        title="One class against another",
        compute=class_tables.one_vs_one,
        key_columns=("class", "against"),
        display_columns=("class", "against", "auc"),
    ),
    TableSpec(
        "calibration",
        compute=class_tables.calibration,
        key_columns=("band",),
        display_columns=BAND_COLUMNS,
        prints_totals_only=True,
        required_columns=CALIBRATION_COLUMNS,
    ),
)
