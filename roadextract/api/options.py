"""Builds option dataclasses from the keywords of a public function."""

from dataclasses import fields
from typing import Any, TypeVar

Options = TypeVar("Options")


def select_options(options_class: type[Options], arguments: dict[str, Any]) -> Options:
    """Construct `options_class` from those of `arguments`, a function's `locals()`, that are its fields."""
    names = arguments.keys() & {field.name for field in fields(options_class)}  # type: ignore[arg-type]
    return options_class(**{name: arguments[name] for name in names})
