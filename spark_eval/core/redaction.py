"""Redaction of the secrets in URLs and data source options from messages, results and reports."""

import re
from collections.abc import Mapping

REDACTED = "***"
_SECRET_KEY_PREFIXES = (
    "access|secret|api|account|private|encryption|client|shared|sas|license|session|master|signing|auth"
)
# The patterns match a name that is split into words, so `partitionKey` and `token.provider.type` are not secrets.
_SECRET_NAME_PATTERN = re.compile(
    rf"pass(word|wd|phrase)|secret|token|credential|signature|jaas|authorization|({_SECRET_KEY_PREFIXES}) ?key"
    r"|\b(pwd|pass|sig|sas|auth)\b|^key$"
)
_NON_SECRET_SUFFIX_PATTERN = re.compile(r"\b(type|provider|class|mechanism|mode|enabled|column|file|path|scope)$")
_URL_CREDENTIAL_PATTERNS = (
    re.compile(r"(?<=://)([^/@\s:]*:\S+)(?=@)"),
    # In an Azure URL, the text before "@" is a container name.
    re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)([^/@\s]+)(?=@)"),
    re.compile(r"(?<=jdbc:oracle:thin:)([^/@\s]*/[^@\s]+)(?=@)"),
)
_URL_PARAMETER_PATTERN = re.compile(r"(?<=[?&;])([\w.-]+)=(\{[^}]*\}|[^&;\s\"]+)")
_registered_secrets: set[str] = set()
_MIN_SECRET_LENGTH = 4


def _is_secret_name(name: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name)).lower()
    return bool(_SECRET_NAME_PATTERN.search(words)) and not _NON_SECRET_SUFFIX_PATTERN.search(words)


def register_secret(value: str) -> None:
    """Redact `value` from now on. A very short value would match unrelated text, so only the URL patterns redact it."""
    if len(value) >= _MIN_SECRET_LENGTH:
        _registered_secrets.add(value)


def register_source_secrets(location: str, options: Mapping[str, object]) -> None:
    """Register the secrets in `location`, a path or URL, and in the data source `options`."""
    for name, value in options.items():
        if _is_secret_name(name) and str(value).lower() not in ("true", "false"):
            register_secret(str(value))
    for text in (location, *map(str, options.values())):
        for pattern in _URL_CREDENTIAL_PATTERNS:
            for match in pattern.finditer(text):
                register_secret(match[1].split(":", 1)[-1])
        for name, value in _URL_PARAMETER_PATTERN.findall(text):
            if _is_secret_name(name):
                register_secret(value)


def redact_secrets(text: str) -> str:
    """Replace registered secrets, URL credentials and secret URL parameters in `text` with `REDACTED`."""
    for pattern in _URL_CREDENTIAL_PATTERNS:
        text = pattern.sub(REDACTED, text)
    for secret in sorted(_registered_secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return _URL_PARAMETER_PATTERN.sub(
        lambda match: f"{match[1]}={REDACTED}" if _is_secret_name(match[1]) else match[0], text
    )
