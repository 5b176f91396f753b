"""File ownership: did roadextract write this file, and is it unchanged?

A file may be replaced only while its checksum equals the recorded one. The record is embedded in the file, so
it survives a move or a copy. Formats without metadata store it in a JSON file: a Shapefile's `.shp.json`,
or a training run's `Manifest`. A file without a record is untracked, and belongs to the user.

The checksum is of the file's bytes, except for vector layers (`outputs/layer_checksums.py`).
"""

import hashlib
import io
import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

from roadextract.errors import RoadExtractError
from roadextract.io.atomic import write_atomically

_PREFIX, _DIGIT_COUNT = b"roadextract-sha256:", 64
PLACEHOLDER = _PREFIX.decode() + "0" * _DIGIT_COUNT
"""The metadata value that reserves space for `embed_checksum`."""
EMBEDDING_SUFFIXES = (".tif", ".png", ".zip", ".osm")
_XML_COMMENT = f"<!-- {PLACEHOLDER} -->\n".encode()
_PNG_CHUNK, _PNG_END = b"tEXtComment\0" + PLACEHOLDER.encode(), b"\0\0\0\0IEND\xaeB`\x82"
_BLOCK_BYTES = 1 << 20


def is_unmodified(file: BinaryIO) -> bool | None:
    """Compare a file with its embedded checksum. Return None if it has none."""
    offset = _find_digits(file)
    return None if offset is None else _compute_checksum(file, offset) == file.read(_DIGIT_COUNT)


def embed_checksum(path: Path) -> None:
    """Store a finished file's checksum in it: in a GeoTIFF's `PLACEHOLDER`, and otherwise as a comment."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path, "a") as archive:
            archive.comment = PLACEHOLDER.encode()
    with path.open("rb+") as file:
        if suffix == ".osm":
            file.seek(0, io.SEEK_END)
            file.write(_XML_COMMENT)
        if suffix == ".png":
            file.seek(-len(_PNG_END), io.SEEK_END)
            file.write(struct.pack(">I", len(_PNG_CHUNK) - 4) + _PNG_CHUNK + bytes(4) + _PNG_END)
        digits = _fill_placeholder(file)
        if suffix == ".png":
            file.write(struct.pack(">I", zlib.crc32(_PNG_CHUNK[:-_DIGIT_COUNT] + digits)))


def append_xml_checksum(xml: str) -> str:
    file = io.BytesIO(xml.encode() + _XML_COMMENT)
    _fill_placeholder(file)
    return file.getvalue().decode()


class Manifest:
    """The checksums of the generated files in a directory, by relative path."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / ".roadextract.json"

    def is_unmodified(self, path: Path) -> bool:
        recorded = self._read_entries().get(path.relative_to(self.directory).as_posix())
        return bool(recorded and path.is_file() and _hash_file(path) in recorded)

    def record_file(self, path: Path, *versions: Path) -> None:
        """Record the content of `path`, and of the `versions` that may replace it, where these exist."""
        checksums = [_hash_file(file) for file in (path, *versions) if file.is_file()]
        entries = self._read_entries() | {path.relative_to(self.directory).as_posix(): checksums}
        with write_atomically(self.path) as file:
            file.write(json.dumps(entries, indent=1).encode())

    @contextmanager
    def write_file(self, path: Path) -> Iterator[BinaryIO]:
        """Write a file atomically and record it. Raise if `path` is modified or untracked."""
        if path.exists() and not self.is_unmodified(path):
            raise RoadExtractError(f"{path} is modified or untracked, so it is not replaced. Move it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            yield file
            file.flush()
            # Record both versions, since a crash may precede or follow the rename.
            self.record_file(path, Path(file.name))

    def remove_files(self, *paths: Path) -> None:
        """Delete the recorded, unmodified files at or under `paths`."""
        for path in paths:
            for file in filter(self.is_unmodified, [path, *path.rglob("*")]):
                file.unlink()

    def _read_entries(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.path.read_bytes()))
        return {}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fill_placeholder(file: BinaryIO) -> bytes:
    offset = _find_digits(file)
    assert offset is not None, "the writer must include PLACEHOLDER"
    file.write(digits := _compute_checksum(file, offset))
    return digits


def _find_digits(file: BinaryIO) -> int | None:
    """Return the offset of the embedded checksum. Reads in blocks, since a raster may not fit in memory."""
    start = file.seek(0)
    while block := file.read(_BLOCK_BYTES + len(_PREFIX)):
        if (index := block.find(_PREFIX)) >= 0:
            return start + index + len(_PREFIX)
        start = file.seek(start + _BLOCK_BYTES)
    return None


def _compute_checksum(file: BinaryIO, offset: int) -> bytes:
    """Hash all but the digits at `offset` and the next four bytes (a PNG chunk's CRC). Seek to `offset`."""
    hasher = hashlib.sha256()
    file.seek(0)
    while file.tell() < offset:
        hasher.update(file.read(min(_BLOCK_BYTES, offset - file.tell())))
    file.seek(offset + _DIGIT_COUNT + 4)
    while block := file.read(_BLOCK_BYTES):
        hasher.update(block)
    file.seek(offset)
    return hasher.hexdigest().encode()
