"""A format-independent description of the changes to a layer."""

from typing import Any, NamedTuple

from roadextract.errors import RoadExtractError


class RowEdit(NamedTuple):
    """A row to write. The first part of a split feature replaces it, and every other row is appended."""

    source_row: int
    """The index of the row whose values it inherits, or -1."""
    replaces: bool
    wkb: bytes
    values: dict[str, Any]
    """The values that are not inherited. None selects the field's default."""


class Edits(NamedTuple):
    rows: list[RowEdit]
    new_fields: dict[str, Any]
    """The Arrow type of each field to append to the schema."""
    change_field: str
    """The new field whose value is `unchanged` in every row that is not edited."""


def make_constraint_error(layer: str, reason: str) -> RoadExtractError:
    return RoadExtractError(
        f"A new row violates a constraint of the map's layer {layer} ({reason}). Add that field to the "
        "comparison's layer `new` and set it in the accepted rows, or give it a default value in the map."
    )
