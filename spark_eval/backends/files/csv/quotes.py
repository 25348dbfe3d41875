"""Conversion of Spark's backslash-escaped quotes to doubled quotes.

Spark applies the escape character only inside a quoted cell. pyarrow's `escape_char` applies everywhere, and would drop
the backslash of an unquoted `C:\\`.
"""

import re

import pyarrow as pa

from spark_eval.backends.files.csv.blocks import BLOCK_BYTES
from spark_eval.core import limits


def with_doubled_quotes(stream: pa.NativeFile, quote: str, escape: str) -> pa.NativeFile:
    """Wrap `stream` so that each `quote` that follows `escape` inside a quoted cell is read as a doubled quote."""
    tokens = {b"quote": re.escape(quote.encode()), b"escape": re.escape(escape.encode())}
    # The closing quote is optional, so that a cell that is truncated by the end of a block matches too.
    quoted_cell_regex = re.compile(b"%(quote)s((?:[^%(quote)s%(escape)s]+|%(escape)s.?)*)(%(quote)s?)" % tokens, re.S)
    escaped_character_regex = re.compile(b"%(escape)s([%(quote)s%(escape)s])" % tokens)
    pending_bytes = bytearray()  # a truncated cell, which is carried over to the next block

    def transform_block(block: pa.Buffer) -> bytes:
        text = bytes(pending_bytes) + block.to_pybytes()
        pending_bytes.clear()

        def replace_cell(match: re.Match[bytes]) -> bytes:
            if not match[2] and len(block) and len(match[0]) < limits.MAX_LINE_BYTES:
                pending_bytes.extend(match[0])
                return b""
            cell_content = escaped_character_regex.sub(rb"\1", match[1]).replace(quote.encode(), 2 * quote.encode())
            return quote.encode() + cell_content + match[2]

        return quoted_cell_regex.sub(replace_cell, text)

    # An unterminated cell is searched again on each read, so reads must be large.
    return pa.BufferedInputStream(pa.TransformInputStream(stream, transform_block), BLOCK_BYTES)
