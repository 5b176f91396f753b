"""URL parsing and construction. The user's original percent-encoding is preserved."""

import hashlib
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from urllib.request import url2pathname

_REQUEST_PARAMETERS = (
    "service|request|version|layers?|styles?|format|[cs]rs|bbox|width|height|transparent|exceptions"
    "|tilematrix(set)?|tilerow|tilecol"
)
# These parameters expire and do not select content, so a run may be resumed with new values.
_CREDENTIAL = r"(\w+[_-])?token|api[_-]?key|sig(nature)?|expires|s[et]|x-amz-[\w-]+"


def get_origin(url: str) -> str:
    """Return the scheme, host and port, without credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"


def is_same_origin(url: str, trusted_url: str) -> bool:
    """Whether `url` has the host and port of `trusted_url`, and either its scheme or https."""
    pattern = r"https?://(.*?)(?::80|:443)?"
    actual, trusted = (re.fullmatch(pattern, get_origin(each)) for each in (url, trusted_url))
    is_downgrade = urlsplit(url).scheme == "http" and urlsplit(trusted_url).scheme == "https"
    return bool(actual and trusted and actual[1] == trusted[1] and not is_downgrade)


def to_local_path(url: str) -> Path:
    """Convert a file:// URL to a local path."""
    return Path(url2pathname(urlsplit(url).path))


def parse_parameters(url: str) -> dict[str, str]:
    """Return the parameters of the query and the options in the fragment, with lowercase names."""
    parts = urlsplit(url)
    return {name.lower(): value for name, value in parse_qsl(f"{parts.query}&{parts.fragment}")}


def set_parameters(url: str, **parameters: object) -> str:
    """Set query parameters, replacing any of the same name. Braces mark placeholders, and are not escaped."""
    parts = urlsplit(_strip_parameters(url, "|".join(map(re.escape, parameters))))
    added = urlencode(parameters, safe="{}:,/", quote_via=quote)
    return parts._replace(query="&".join(filter(None, (parts.query, added)))).geturl()


def inherit_parameters(url: str, source_url: str) -> str:
    """Add the parameters of `source_url` that `url` lacks, such as a key, except those of a request type."""
    parts = urlsplit(url)
    inherited = _strip_parameters(
        source_url, "|".join([_REQUEST_PARAMETERS, *map(re.escape, parse_parameters(url))])
    )
    return parts._replace(query="&".join(filter(None, (parts.query, urlsplit(inherited).query)))).geturl()


def strip_ogc_parameters(url: str) -> str:
    """Remove the OGC request parameters, and keep the others, such as a key, a map file or a time."""
    return _strip_parameters(url, _REQUEST_PARAMETERS)


def hash_url(url: str) -> str:
    """Return a digest that identifies the resource. It reveals no key, and ignores credentials and tokens."""
    parts = urlsplit(_strip_parameters(url, _CREDENTIAL))
    return hashlib.sha256(f"{get_origin(url)}{parts.path}?{parts.query}".encode()).hexdigest()[:32]


def _strip_parameters(url: str, name_pattern: str) -> str:
    parts = urlsplit(url)
    kept = [
        pair for pair in parts.query.split("&") if pair and not re.match(f"(?i)({name_pattern})(=|$)", pair)
    ]
    return parts._replace(query="&".join(kept), fragment="").geturl()
