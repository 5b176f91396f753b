"""Edits a Shapefile's dBASE table as bytes, so that its encoding, widths and precisions are kept."""

import datetime
import re
import shutil
import struct
from pathlib import Path
from typing import Any, NamedTuple

from roadextract.errors import RoadExtractError
from roadextract.io.output_names import UNCHANGED
from roadextract.outputs.editing.edits import Edits

_HEADER = struct.Struct("<4sIHH20s")  # Version and date, row count, header size, row size, reserved.
_DESCRIPTOR = struct.Struct("<11sc4xBB14x")
_FORMATS = {
    "int64": (b"N", 18, 0),
    "double": (b"N", 24, 15),
    "bool": (b"L", 1, 0),
    "date32[day]": (b"D", 8, 0),
}


class _Field(NamedTuple):
    name: bytes
    type: bytes
    width: int
    decimals: int


def edit_shapefile_table(source: Path, path: Path, field_names: list[str], edits: Edits) -> None:
    """Replace the .dbf of `path` by that of `source` with `edits` applied, and copy the other sidecars."""
    files = (file for file in source.parent.iterdir() if file.stem == source.stem)
    sidecars = {file.suffix.lower(): file for file in files}
    path.with_suffix(".cpg").unlink(missing_ok=True)
    for suffix in sidecars.keys() & {".prj", ".cpg"}:
        shutil.copyfile(sidecars[suffix], path.with_suffix(suffix))
    data = sidecars[".dbf"].read_bytes()
    prefix, row_count, header_size, row_size, reserved = _HEADER.unpack_from(data)
    # Without a .cpg, the language driver ids 3 and 87 declare Windows-1252.
    encoding = sidecars[".cpg"].read_text("ascii").strip() if ".cpg" in sidecars else "ascii"
    encoding = "1252" if ".cpg" not in sidecars and data[29] in (3, 87) else encoding
    encoding = re.sub(r"^8859-?", "iso8859-", re.sub(r"^(ANSI|OEM) ", "", encoding))

    descriptors = data[_HEADER.size : _HEADER.size + _DESCRIPTOR.size * len(field_names)]
    fields = dict(zip(field_names, map(_Field._make, _DESCRIPTOR.iter_unpack(descriptors)), strict=True))
    for name, field_type in edits.new_fields.items():
        texts = [UNCHANGED, *(str(edit.values.get(name)) for edit in edits.rows)]
        text_format = b"C", min(254, max(len(text.encode()) for text in texts)), 0
        encoded_name = _format_value(name, name, _Field(b"", b"C", 10, 0), encoding).rstrip()
        fields[name] = _Field(encoded_name, *_FORMATS.get(str(field_type), text_format))
        descriptors += _DESCRIPTOR.pack(*fields[name])
    offsets, new_row_size = {}, 1  # The first byte of a row is its deletion flag.
    for name, field in fields.items():
        offsets[name], new_row_size = new_row_size, new_row_size + field.width

    def set_values(row: bytes, values: dict[str, Any]) -> bytes:
        cells = bytearray(row[:new_row_size].ljust(new_row_size))
        for name, value in values.items():
            offset, field = offsets[name], fields[name]
            cells[offset : offset + field.width] = _format_value(name, value, field, encoding)
        return bytes(cells)

    originals = [data[i : i + row_size] for i in range(header_size, len(data), row_size)[:row_count]]
    originals = [row for row in originals if not row.startswith(b"*")]  # GDAL skips deleted rows.
    null_row = set_values(b"", dict.fromkeys(fields))
    originals = [row + null_row[len(row) :] for row in originals]
    rows = [set_values(row, {edits.change_field: UNCHANGED}) for row in originals]
    for edit in edits.rows:
        row = set_values(originals[edit.source_row] if edit.source_row >= 0 else null_row, edit.values)
        if edit.replaces:
            rows[edit.source_row] = row
        else:
            rows.append(row)
    header = _HEADER.pack(prefix, len(rows), _HEADER.size + len(descriptors) + 1, new_row_size, reserved)
    path.with_suffix(".dbf").write_bytes(b"".join([header, descriptors, b"\r", *rows, b"\x1a"]))


def _format_value(name: str, value: Any, field: _Field, encoding: str) -> bytes:
    if value is None:
        text = "?" if field.type == b"L" else ""
    elif field.type == b"L":
        text = "FT"[value]
    elif field.type in b"NF":
        text = f"{value:.{field.decimals}f}" if isinstance(value, float) else str(int(value))
        text = text[: max(field.width, len(text.partition(".")[0]))].rjust(field.width)
    else:
        text = value.strftime("%Y%m%d") if isinstance(value, datetime.date) else str(value)
    try:
        encoded = text.encode("ascii" if text.isascii() else encoding)
    except (UnicodeError, LookupError):
        encoded = None
    if encoded is None or len(encoded) > field.width:
        raise RoadExtractError(
            f"The Shapefile cannot hold {value!r} in {name} ({field.width} bytes, {encoding}). "
            "Write a .gpkg instead."
        )
    return encoded.ljust(field.width)
