"""Embedded checksums of vector outputs, computed from the layers' content instead of the file's bytes.

QGIS changes a GeoPackage's bytes by opening it, and a review may rewrite a file to change one field.
Every file of an output stores the checksums of all its layers.
"""

import hashlib
import mmap
import re
import sqlite3
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray

from roadextract.io.parquet import is_parquet, read_frame
from roadextract.io.vector_source import VectorSource

_PREFIX, _DIGIT_COUNT = "roadextract-layers:", 16
_CANDIDATE_FIELDS = {"rank", "kind", "joins", "score", "confidence", "bridged_m", "width_m", "highway"}
_CANDIDATE_FIELDS |= {"length_m", "street_id"}
Columns = dict[str, NDArray[Any]]


def make_checksum_placeholder(layer_count: int) -> str:
    """Return a placeholder with the length of the checksums that replace it after the read-back."""
    return _PREFIX + "0" * (2 * _DIGIT_COUNT * layer_count)


def read_stored_layer(path: Path, layer: str | None) -> tuple[NDArray[np.object_], Columns, bool]:
    """Read a layer as stored: its WKB, its fields, and whether it has a CRS."""
    if is_parquet(path):
        frame = read_frame(VectorSource(path))
        columns = {name: frame[name].to_numpy() for name in frame.columns.drop(frame.geometry.name)}
        return shapely.to_wkb(frame.geometry.to_numpy()), columns, bool(frame.crs)
    with warnings.catch_warnings(action="ignore"):
        meta, _, wkb, values = pyogrio.raw.read(path, layer, datetime_as_string=True)
    return wkb, dict(zip(meta["fields"], values, strict=True)), bool(meta["crs"])


def compute_layer_checksums(
    wkb: NDArray[np.object_], columns: Columns, has_crs: bool, editable: Sequence[str]
) -> tuple[str, str]:
    """Return a layer's SHA-256 prefixes without and with the `editable` fields."""
    if editable and {"status", "kind", "joins", "score"} <= columns.keys():
        editable = list(columns.keys() - _CANDIDATE_FIELDS)  # `compare` carries added fields over.
    hasher, digests = hashlib.sha256(b"".join([bytes([has_crs]), *filter(None, wkb)])), []
    for names in (columns.keys() - set(editable), columns.keys() & set(editable)):
        for name in sorted(names):
            hasher.update(name.encode() + _to_canonical_bytes(columns[name]))
        digests.append(hasher.hexdigest()[:_DIGIT_COUNT])
    return digests[0], digests[1]


def compute_file_checksums(
    path: Path, layers: Sequence[str], editable: Sequence[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Compute each table's checksums. A GeoPackage's tables outside `layers` are hashed as SQL rows."""
    if path.suffix.lower() != ".gpkg":
        return {path.stem: compute_layer_checksums(*read_stored_layer(path, None), editable)}
    by_table: dict[str, tuple[str, ...]] = {}
    # Connect by path, because SQLite accepts no URI for a UNC path.
    with closing(sqlite3.connect(path)) as database:
        database.text_factory = lambda text: text.decode(errors="backslashreplace")
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"):
            if name in layers:
                by_table[name] = compute_layer_checksums(*read_stored_layer(path, name), editable)
            elif not name.startswith(("gpkg_", "rtree_", "sqlite_")) and name != "layer_styles":
                hasher, quoted = hashlib.sha256(name.encode()), name.replace('"', '""')
                for row in database.execute(f'SELECT * FROM "{quoted}"'):
                    hasher.update(repr(row).encode())
                by_table[name] = (hasher.hexdigest()[:_DIGIT_COUNT],)
    return by_table


def format_checksums(layers: Iterable[tuple[str, ...]]) -> str:
    return _PREFIX + "".join(checksum for pair in layers for checksum in pair)


def fill_checksum_placeholder(path: Path, placeholder: str, checksum: str) -> None:
    """Overwrite `placeholder` with `checksum` in place, to avoid rewriting the file."""
    if path.suffix.lower() == ".gpkg":
        with closing(sqlite3.connect(path)) as database, database:
            sql = "UPDATE gpkg_metadata SET metadata = replace(metadata, ?, ?)"
            database.execute(sql, (placeholder, checksum))
        return
    with path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as data:
        offset = data.find(placeholder.encode())
        data[offset : offset + len(checksum)] = checksum.encode()


def read_recorded_checksums(path: Path) -> set[str]:
    """Return the layer checksums that a file records: none if it is missing or unreadable."""
    pattern = re.compile(_PREFIX.encode() + b"([0-9a-f]+)")
    with suppress(OSError, ValueError, sqlite3.Error), path.open("rb") as file:
        if path.suffix.lower() == ".gpkg":
            with closing(sqlite3.connect(path)) as database:
                rows = database.execute("SELECT metadata FROM gpkg_metadata").fetchall()
            records = pattern.findall(str(rows).encode())
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                records = pattern.findall(data)
        return set(re.findall(f".{{{_DIGIT_COUNT}}}", b"".join(records).decode()))
    return set()


def _to_canonical_bytes(values: NDArray[Any]) -> bytes:
    """Serialise a field's values independently of their numeric type and null representation."""
    if values.dtype.kind not in "biuf":
        items = [None if isinstance(each, float) and each != each else each for each in values.tolist()]
        return repr(items).encode() if any(each is not None for each in items) else b""
    numbers = values.astype(float)
    if np.isnan(numbers).all():
        return b""
    with np.errstate(over="ignore"):  # Text formats may lose trailing decimals on each save.
        numbers = np.where(numbers == numbers.round(), numbers, numbers.astype(np.float32))
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).tobytes()
