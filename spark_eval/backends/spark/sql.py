"""Literals in Spark SQL text. User values are formatted with these functions, so they cannot be parsed as SQL."""


def format_double(value: float) -> str:
    """Return a DOUBLE literal that round-trips `value`, including infinities and NaN."""
    text = repr(float(value))
    return f"CAST('{text}' AS DOUBLE)" if text[-1] in "fn" else f"({text}D)"


def format_string(value: str) -> str:
    """Return a string literal in hexadecimal, which needs no escaping of quotes, backslashes or ${variable}."""
    return f"CAST(X'{value.encode().hex()}' AS STRING)"


def format_array_lookup(index: str, elements: list[str]) -> str:
    """Return the SQL for `elements[index]`. `index` is a SQL expression that is zero-based and always in range."""
    if len(set(elements)) == 1:
        return elements[0]
    return f"element_at(array({', '.join(elements)}), {index} + 1)"
