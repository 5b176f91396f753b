"""The package's exception type, and the translation of option names in messages.

Error messages and log records use CLI option names (`--max-gap`, `-o`). Outside the CLI, this module
translates them to Python keywords (`max_gap_m`, `output`).
"""

import functools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from roadextract.redaction import redact_text, register_secrets

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Any other option maps to its own name, with underscores in place of hyphens.
_KEYWORDS = {
    "-o": "output",
    "--gsd": "gsd_m",
    "--max-gap": "max_gap_m",
    "--max-offset": "max_offset_m",
    "--min-length": "min_length_m",
    "--overlap": "overlap_px",
    "--resolution": "resolution_m",
    "--road-value": "road_values",
    "--tolerance": "tolerance_m",
    "--window": "window_px",
}
_BOOLEAN_FLAGS = {"--float32", "--ignore-coverage", "--overwrite", "--preview", "--probability"}
_OPTION = r"(?P<option>-o|--[a-z][a-z0-9-]*)(?=[.,;:)]*(?:\s|$))"
_is_cli_active = False


class RoadExtractError(Exception):
    """A problem that the user can fix. Its message is one line that names the cause and the remedy."""

    _names: tuple[str, ...] = ()

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_text(message))

    def __str__(self) -> str:
        return _rewrite_option_names(super().__str__(), self._names)


def keyword_to_option(keyword: str) -> str:
    """Return the command's option for a Python keyword, such as `--max-gap` for `max_gap_m`."""
    options = {keyword: option for option, keyword in _KEYWORDS.items()}
    return options.get(keyword, "--" + keyword.replace("_", "-"))


def option_to_keyword(option: str) -> str:
    """Return the Python keyword argument for a CLI option, such as `overwrite=True`."""
    keyword = _KEYWORDS.get(option, option.lstrip("-").replace("-", "_"))
    if match := re.fullmatch(r"(\w+)_(layer|where|crs)", keyword):
        return f"{match[1]}=VectorSource(..., {match[2]}=...)"
    return f"{keyword}=True" if option in _BOOLEAN_FLAGS else keyword


def mark_public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a public function, so that its errors quote path arguments verbatim, with secrets redacted."""

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        names = tuple(_collect_names([*args, *keywords.values()]))
        with register_secrets(names), _redact_logs():
            try:
                return function(*args, **keywords)
            except RoadExtractError as error:
                error._names += tuple(map(redact_text, names))
                raise

    return call_function


@contextmanager
def use_cli_option_names() -> Iterator[None]:
    """Disable the translation of option names, in every thread, until the context exits."""
    global _is_cli_active
    _is_cli_active = True
    try:
        yield
    finally:
        _is_cli_active = False


def _collect_names(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        value = getattr(value, "path", value)  # Unwrap a VectorSource.
        if isinstance(value, list | tuple):
            yield from _collect_names(value)
        elif isinstance(value, str | os.PathLike):
            yield from (str(value), os.path.basename(value))  # noqa: PTH119


def _rewrite_option_names(message: str, names: Iterable[str] = ()) -> str:
    """Translate each standalone option to its keyword, except inside backticks or one of `names`."""
    if _is_cli_active:
        return message
    # A name may be a directory, so the match extends to the suffix of a file inside it.
    verbatim = [re.escape(name) + r"(?:[/\\][^.]*\.\w+)?" for name in sorted(names, key=len)[::-1] if name]
    pattern = "|".join(["`[^`]*`", *verbatim, rf"(?<![^\s(]){_OPTION}"])
    return re.sub(
        pattern, lambda match: f"`{option_to_keyword(match[0])}`" if match["option"] else match[0], message
    )


class _RewritingHandler(logging.Handler):
    """Redacts a record in place, before the host program's handlers format it, and translates options.

    A filter is insufficient, as a logger's filters never see the records of its descendants.
    """

    def emit(self, record: logging.LogRecord) -> None:
        is_package_record = record.name.partition(".")[0] == "roadextract"
        if is_package_record:
            # File names are in `record.args`, which are not translated.
            record.msg = _rewrite_option_names(str(record.msg))
        if redact_text(text := record.getMessage()) != text:
            record.msg, record.args = redact_text(text), ()
        # This handler's presence disables logging's fallback to stderr for a program without handlers.
        is_only_handler = is_package_record and _package_log.handlers == [self] and not logging.root.handlers
        if is_only_handler and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


@contextmanager
def _redact_logs() -> Iterator[None]:
    """Redact the package's log records and, within the context only, rasterio's, which quote URLs."""
    if _package_handler not in _package_log.handlers:  # `logging.config` removes a logger's handlers.
        _package_log.handlers.insert(0, _package_handler)
    logger, handler = logging.getLogger("rasterio"), _RewritingHandler()
    logger.handlers.insert(0, handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


_package_log, _package_handler = logging.getLogger("roadextract"), _RewritingHandler()
_package_log.handlers.insert(0, _package_handler)
