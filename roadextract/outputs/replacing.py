"""Overwrite protection: only a generated, unmodified file may be replaced (`io/checksums.py`)."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyogrio.errors import DataLayerError, DataSourceError

from roadextract.errors import RoadExtractError
from roadextract.io.checksums import EMBEDDING_SUFFIXES, is_unmodified
from roadextract.io.output_names import SHAPEFILE_PARTS, get_record_path
from roadextract.io.vectors import read_record
from roadextract.outputs.layer_checksums import compute_file_checksums, read_recorded_checksums
from roadextract.outputs.qml import is_generated_style

_UNTRACKED = "is not an output of roadextract, or has no checksum (as in version 0.1.0)"


@dataclass(frozen=True)
class Replacement:
    """The files that a run will write. The last of `outputs` is the `-o` path."""

    outputs: Sequence[Path]
    inputs: Sequence[str | Path]
    overwrite: bool
    layers: Sequence[str] = ()
    """The layers that will be written to a GeoPackage."""
    editable: Sequence[str] = ()
    """The fields whose edits the run preserves."""

    def check_outputs(self, interrupted_names: Sequence[str]) -> None:
        """Raise if anything would be lost. An interrupted run had begun to replace `interrupted_names`."""
        main = self.outputs[-1]
        for output in filter(Path.exists, reversed(self.outputs)):  # Report the -o path first.
            if output.is_dir():
                raise RoadExtractError(f"{output} is a directory. Give -o a file name.")
            if is_generated_style(output):
                continue
            resumed = output.name in interrupted_names
            self._check_inputs(output, resumed)
            if not (self.overwrite or (resumed and output != main)):
                raise RoadExtractError(
                    f"{output} already exists. Use --overwrite to replace it, or choose another -o."
                )
            # A Shapefile's parts are replaced one by one, so an interruption may leave them inconsistent.
            is_mixed = resumed and output.suffix in (".shp", ".json", *SHAPEFILE_PARTS)
            if output.suffix == ".qml" or is_mixed or not output.stat().st_size:
                continue
            if not (unmodified := self._is_unmodified(output)):
                reason = "has been edited" if unmodified is False else _UNTRACKED
                is_review = self.editable and unmodified is False
                advice = f"with --review {main} to keep its decisions" if is_review else "or delete it"
                raise RoadExtractError(f"{output} {reason}, so it is kept. Choose another -o, {advice}.")

    def _check_inputs(self, output: Path, resumed: bool) -> None:
        for source in self.inputs:
            with suppress(OSError):  # A URL or a GDAL name need not be a valid path.
                if output.samefile(source):
                    raise RoadExtractError(f"{output} is also an input. Choose another -o.")
        # `scene.shp` would overwrite the sidecars `scene.prj` and `scene.qml` of `scene.tif`.
        is_orphan = not (resumed or output.with_suffix(self.outputs[-1].suffix).exists())
        if (
            output.suffix in (".prj", ".qml")
            and is_orphan
            and (owner := find_sidecar_owner(output, self.inputs))
        ):
            raise RoadExtractError(f"{output} belongs to the input {owner}. Choose another -o.")

    def _is_unmodified(self, output: Path) -> bool | None:
        """Compare a file with its recorded checksums. Return None if it has no record."""
        suffix = output.suffix.lower()
        if suffix in EMBEDDING_SUFFIXES:
            with output.open("rb") as file:
                return is_unmodified(file)
        if suffix in SHAPEFILE_PARTS:  # Its content is checked through the .shp.
            return output.with_suffix(".shp").exists() or None
        # Every layer's file records all checksums, so a program that rewrites one may drop its record.
        siblings = [file for file in self.outputs if file.suffix == output.suffix]
        records = [get_record_path(self.outputs[-1])] if suffix == ".shp" else siblings
        recorded = set().union(*map(read_recorded_checksums, records))
        if not recorded or suffix == ".json":
            return bool(recorded) or None
        if any(output.with_name(output.name + journal).exists() for journal in ("-wal", "-journal")):
            raise RoadExtractError(
                f"{output} is being edited. Close it in the other program, or choose another -o."
            )
        if suffix != ".gpkg" and not self.editable and read_record(output, None).get("command") == "compare":
            raise RoadExtractError(
                f"{output} is a comparison, whose review would be lost. Choose another -o."
            )
        try:
            actual = compute_file_checksums(output, self.layers, self.editable)
        except (DataSourceError, DataLayerError, RoadExtractError, ValueError, KeyError, sqlite3.Error):
            return False
        changed = {name for name, checksums in actual.items() if recorded.isdisjoint(checksums)}
        if suffix == ".gpkg" and (other_layers := ", ".join(sorted(changed - set(self.layers)))):
            raise RoadExtractError(
                f"{output} holds other layers ({other_layers}), which would be lost. Choose another -o."
            )
        return not changed


def find_sidecar_owner(sidecar: Path, inputs: Sequence[str | Path]) -> Path | None:
    """Return the input with the directory and stem of `sidecar`, which GDAL and QGIS pair with it."""
    for source in map(Path, inputs):
        with suppress(OSError):  # A URL or a GDAL name need not be a valid path.
            if source.stem == sidecar.stem and source.is_file() and source.parent.samefile(sidecar.parent):
                return source
    return None
