"""Redaction of secrets in dataset names, and in any text that quotes them.

Every error message and log record passes through `redact_text`, so this module is the lowest import layer.
"""

import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

# GDAL's connection string prefixes for databases and authenticated services.
_DATABASE = (
    r"\b(?:PG|MSSQL|MYSQL|OCI|ODBC|HANA|SDE|geor(?:aster)?|MongoDBv3|CARTO|AmigoCloud|PL(?:Scenes|Mosaic))"
)
# A URL that has been through `pathlib` has lost a slash, or has backslashes.
_SCHEME = r"\b(?:[a-z][a-z0-9+]+://|(?:https?|ftp):[/\\])"
_CURL_OPTIONS = r"/vsicurl(?:_streaming)?\?"
_NAME_IN_TEXT = re.compile(
    rf"(?:{_CURL_OPTIONS}|{_SCHEME})\S*?(?=[.,:;)'\"`]*(?:\s|$))|{_DATABASE}:(?!\.\.\.|\s).*", re.IGNORECASE
)
_QUERY = re.compile(r"(?<=\w)(?<!vsicurl)(?<!vsicurl_streaming)\?[\w.%-]+=\S*?(?=[.,:;)'\"`]*(?:\s|$))")
_URL = re.compile(
    rf"(?P<start>.*?(?P<scheme>{_SCHEME}))"
    # A password may contain any character, so after `user:` the userinfo extends to the @ before the host.
    r"(?:[^/?#:@]*:(?!\d+(?:[/?#]|$)).*?@(?=[^@/?]*(?:[/?]|$))|[^/?#]*@)?"
    r"(?P<host>[^/\\?#;]*)(?P<path>[^?#;]*)",
    re.IGNORECASE | re.DOTALL,
)
_registered_names: list[str] = []


def redact_name(path: str | os.PathLike[str]) -> str:
    """Return `path` without secrets. A local path is unchanged.

    A URL keeps only its host and file name, since a key may be in the userinfo, the query or any directory. A
    connection string or inline XML keeps only its prefix.
    """
    name = os.fspath(path)
    if prefix := re.match(rf"{_DATABASE}:|<\w+", name, re.IGNORECASE):
        return f"{prefix[0]}..."
    if curl := re.search(rf"{_CURL_OPTIONS}(?:(?:.*?&)?url=([^&]*))?", name, re.DOTALL):
        url = unquote(curl[1] or "")
        return f"{name[: curl.start()]}/vsicurl/{redact_name(url) if '://' in url else '...'}"
    if not (parts := _URL.match(name)):
        return name
    start, scheme, host, url_path = parts.group("start", "scheme", "host", "path")
    if re.search("http|ftp", scheme, re.IGNORECASE) and url_path.strip("/\\"):
        *directories, file = re.split(r"[/\\]", url_path.strip("/\\"))
        is_file = re.fullmatch(r"[^{}=&]+\.[a-z][a-z0-9]{1,9}", file, re.IGNORECASE)
        url_path = "/..." * bool(directories or not is_file) + f"/{file}" * bool(is_file)
    return start + host + url_path


def redact_text(text: str) -> str:
    """Return `text`, such as a GDAL error message, with every URL and connection string redacted."""
    for name in sorted(_registered_names, key=len, reverse=True):
        text = text.replace(name, redact_name(name))
    # A library may quote only a suffix: the file name and query, or a signature after its last slash.
    for name in tuple(_registered_names):
        for word in re.findall(r"[^\W_]{8,}", f"{name} {unquote(name)}"):
            if not (word.isalpha() and word.islower()) and word not in redact_name(name):
                text = text.replace(word, "...")
    return _NAME_IN_TEXT.sub(lambda name: redact_name(name[0]), _QUERY.sub("", text))


@contextmanager
def register_secrets(names: Iterable[str]) -> Iterator[None]:
    """Within the context, redact the secrets of `names` in `redact_text` and in any raised exception.

    No regex can delimit a name that contains spaces, so the literal names are registered, for all threads.
    """
    secret_names = [name for name in names if redact_name(name) != name]
    _registered_names.extend(secret_names)
    try:
        yield
    except Exception as error:
        # A library may quote any part of a name, so the exception's cause is dropped from the traceback.
        formatted = "".join(traceback.format_exception(error))
        if secret_names or redact_text(formatted) != formatted:
            error.__cause__ = None
            error.args = tuple(redact_text(arg) if isinstance(arg, str) else arg for arg in error.args)
            if isinstance(error, OSError) and error.filename:
                error.filename = redact_name(str(error.filename))
        raise
    finally:
        for name in secret_names:
            _registered_names.remove(name)
