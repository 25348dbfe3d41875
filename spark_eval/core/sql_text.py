"""Readable Spark SQL identifiers and literals for the filters in results, escaped to prevent SQL injection."""

import datetime
import decimal
import math
import re
from collections.abc import Sequence

from spark_eval.core.key_normalization import normalize_unicode

# Spark parses these as literals, functions or operators even where a column has the name.
_KEYWORDS = re.compile("null|true|false|not|user|case|interval|distinct|(?:current|session)_[a-z]+", re.IGNORECASE)
_UNSAFE_CHARACTERS = r"[\\'\x00-\x1f]|\$(?=\{)"


def quote_identifier(name: str) -> str:
    """Return `name` in backticks, with its own backticks doubled."""
    return "`" + name.replace("`", "``") + "`"


def format_column(path: Sequence[str]) -> str:
    """Return a column or a nested field, with quotes only where they are needed."""
    return ".".join(
        name
        if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and not _KEYWORDS.fullmatch(name)
        else quote_identifier(name)
        for name in path
    )


def format_literal(value: object) -> str:
    r"""Return a literal for a boolean, a number or text. Dates and times become text, which Spark casts.

    >>> [format_literal(value) for value in (True, 2.0, 0.25, "it's")]
    ['true', '2', '0.25', "'it\\u0027s'"]
    """
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0") if math.isfinite(value) else f"double('{value}')"
    if isinstance(value, int | decimal.Decimal):
        return str(value).lower()
    text = value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)
    # An editor or a terminal may compose decomposed text, so that is written with escapes.
    pattern = _UNSAFE_CHARACTERS if text == normalize_unicode(text) else rf"{_UNSAFE_CHARACTERS}|[^\x00-\x7f]"
    return "'" + re.sub(pattern, _escape_character, text) + "'"


def _escape_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"
