"""Error messages redact credentials, but not ordinary option values."""

import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import FOUR_ROWS


@pytest.mark.parametrize("url", ["nofs://KEY:ab/cd@bucket/x.parquet", "nofs://TOKEN@bucket/x.parquet"])
def test_error_message_url_credentials_are_redacted(url):
    with pytest.raises(SparkEvalError) as raised:
        evaluate(url, "y", "s", engine="local")
    assert "bucket/x.parquet" in str(raised.value)
    assert not any(secret in str(raised.value) for secret in ("ab/cd", "TOKEN"))


def test_error_message_ordinary_option_value_is_not_redacted(run_cli, tmp_path):
    FOUR_ROWS.to_parquet(tmp_path / "in.parquet")
    flags = ["--label", "y", "--score", "s", "--by", "country"]
    assert '"partitionKey"' in run_cli(
        "evaluate", tmp_path / "in.parquet", *flags, "--option", "partitionKey=country", code=2
    )
    assert '"country"' in run_cli("evaluate", tmp_path / "in.parquet", *flags, code=2)
