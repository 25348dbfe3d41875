r"""The tokens that represent a missing value in text.

In a column of numbers, booleans or dates, every token is missing. In a column of other text, a token may be a real
value, as `NA` is among country codes, so only empty text and `\N` are missing there.
"""

import re
from collections.abc import Collection

from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.expressions import Expression, Expressions

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
# Compared in lowercase and without outer whitespace. "." is the missing value of SAS and Stata.
MISSING_TOKENS = ("", "na", "n/a", "null", "none", "nan", "\\n", "<na>", ".", *_SPREADSHEET_ERRORS)
# Compared exactly.
TEXT_MISSING_TOKENS = ("", "\\N")
# These are also common class names: a diagnosis of "none", the part-of-speech tag ".".
_CLASS_NAME_TOKENS = ("none", ".")
_CODE_PATTERN = re.compile("[A-Z]{2,5}|[A-Za-z]{2}")


def is_missing_token(text: Expression, ops: Expressions) -> Expression:
    """Return whether each text is one of `MISSING_TOKENS`. NULL gives false."""
    return ops.is_in(ops.lower(ops.trim(text, WHITESPACE)), MISSING_TOKENS)


def is_missing_text(text: str) -> bool:
    """Return whether one text is among `MISSING_TOKENS`."""
    return text.strip(WHITESPACE).lower() in MISSING_TOKENS


def is_class_name(token: str, text_classes: Collection[str]) -> bool:
    """Return whether a missing-value token is a class, given the column's other values, which are text.

    `NA` is a class among short codes such as `DE` or `EMEA`, and R's missing value among words such as `cat`.
    """
    lower_token = token.strip(WHITESPACE).lower()
    if lower_token == "na":
        return bool(text_classes) and all(map(_CODE_PATTERN.fullmatch, text_classes))
    return lower_token in _CLASS_NAME_TOKENS
