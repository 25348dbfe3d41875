"""Options and accessors that the label join tests share."""

MATCH_IS_POSITIVE_OPTIONS = {"label": "y", "no_match": "negative", "match_is_positive": True}


def collect_labels(joined, order_by="row"):
    rows = joined.df.toPandas() if hasattr(joined.df, "toPandas") else joined.df.to_pandas()
    joined.release()
    return rows.sort_values(order_by)["y"].tolist()
