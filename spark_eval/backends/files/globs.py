"""Hadoop's glob syntax, which Spark uses for paths and for `pathGlobFilter`."""

import fnmatch
import re

GLOB_CHARACTER = re.compile(r"[*?\[{\\]")
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_ESCAPE_OR_CLASS = re.compile(r"\\(.)|\[(\^?)([^\]]*)\]")


def expand_braces(pattern: str) -> list[str]:
    """Return one pattern for each alternative in `{a,b}`."""
    match = _INNERMOST_BRACES.search(pattern)
    if match is None:
        return [pattern]
    prefix, suffix = pattern[: match.start()], pattern[match.end() :]
    return [expanded for option in match[1].split(",") for expanded in expand_braces(prefix + option + suffix)]


def is_glob_match(name: str, pattern: str) -> bool:
    """Return whether a file name matches a pattern without braces."""
    return fnmatch.fnmatchcase(name, _ESCAPE_OR_CLASS.sub(_translate_token, pattern))


def _translate_token(match: re.Match[str]) -> str:
    """Translate a backslash escape or a character class to `fnmatch`, which negates with `!` but not with `^`."""
    escaped, negation, members = match.groups()
    if escaped is not None:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    return f"[{'!' if negation else ''}{members}]"
