"""The specification of a vector input: path, layer, filter and CRS."""

from __future__ import annotations

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from roadextract.errors import RoadExtractError
from roadextract.io.names import redact_name
from roadextract.io.output_names import get_layer_path


class Url(str):
    """A URL with a cache directory, which is deleted with it. Each command thus downloads its map once."""

    @cached_property
    def cache_directory(self) -> Path:
        directory = tempfile.mkdtemp(prefix="roadextract-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


@dataclass(frozen=True)
class VectorSource:
    """A vector input, with an optional layer, filter and CRS.

    Args:
        path: A file, a URL or any name that GDAL opens.
        layer: One of the file's layers.
        where: An SQL filter on that layer's fields.
        crs: The CRS of a file that has none, such as a CSV or a DXF. It never overrides the file's own.
    """

    path: str | Path
    layer: str | None = None
    where: str | None = None
    option: str | None = None
    """The option that named the file, such as `--aoi`, so that an error can name `--aoi-layer`."""
    crs: str | None = None

    @classmethod
    def from_argument(cls, argument: VectorSource | str | Path, option: str | None = None) -> VectorSource:
        """Convert a path or source to a `VectorSource`, and record the `option` that supplied it."""
        source = argument if isinstance(argument, VectorSource) else cls(argument)
        path = Url(source.path) if type(source.path) is str and "://" in source.path else source.path
        return replace(source, path=path, option=option or source.option)

    @property
    def name(self) -> str:
        """The path, with credentials redacted."""
        return redact_name(self.path)

    def get_option_name(self, part: str) -> str:
        return f"{self.option}-{part}" if self.option else f"the {part} option"

    @property
    def files(self) -> list[str | Path]:
        """The files that may be read: the path and its sibling layers, or a directory's matching files."""
        path = Path(self.path)
        with suppress(OSError, ValueError):  # A URL or a GDAL name need not be a valid path.
            if path.is_dir():
                layer = (self.layer or "").lower()
                return [file for file in path.iterdir() if layer in ("", file.stem.lower())]
            return [self.path, get_layer_path(path, "nodes"), get_layer_path(path, "coverage")]
        return [self.path]

    def check_filter(self, fields: Sequence[str], aliases: Iterable[str] = ()) -> None:
        """Reject a filter that SQL treats as always true: a bare number, or an unknown quoted field."""
        known = {name.lower() for name in (*fields, *aliases, "fid", "")}
        quoted = {name.lower() for name in re.findall("'[^']*'|\"([^\"]*)\"", self.where or "")}
        if quoted - known or re.fullmatch(r"[\d\s.,-]+", self.where or ""):
            raise self.make_filter_error(fields)

    def make_filter_error(self, fields: Iterable[str]) -> RoadExtractError:
        """Return the error for a filter that is invalid for a layer with `fields`."""
        return RoadExtractError(
            f"The filter {self.where!r} is not valid for {self.name}, whose fields are: "
            f"{', '.join(fields) or 'none'}. "
            f"Give {self.get_option_name('where')} SQL such as \"highway = 'primary'\"."
        )
