"""The vector output formats, and the files that each uses for a set of layers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import is_on_earth
from roadextract.io.output_names import (
    COMPARISON_LAYERS,
    SHAPEFILE_PARTS,
    VECTOR_DRIVERS,
    get_layer_path,
    get_record_path,
)
from roadextract.io.vector_files import check_ogr_path
from roadextract.outputs.replacing import find_sidecar_owner
from roadextract.outputs.staging import Stage, stage_outputs


@dataclass(frozen=True)
class VectorOutput:
    """The destination of a set of layers. An unsupported `path` is rejected on construction."""

    path: Path
    layers: Sequence[str]
    editable: Sequence[str] = ()
    """The user-editable fields, whose values the caller preserves when it replaces the output."""

    def __post_init__(self) -> None:
        # OpenStreetMap XML stores only roads, so it cannot store a comparison.
        suffixes = [each for each in VECTOR_DRIVERS if each != ".osm" or self.layers != COMPARISON_LAYERS]
        # GDAL always writes a Shapefile's suffixes in lower case.
        suffix = self.path.suffix
        if suffix.lower() not in suffixes or (suffix.lower() == ".shp" and suffix != ".shp"):
            raise RoadExtractError(
                f"Cannot write {self.path}: the name given to -o must end in one of {', '.join(suffixes)}."
            )
        if self.driver not in ("Parquet", "OSM"):
            check_ogr_path(self.path)

    @property
    def driver(self) -> str:
        return VECTOR_DRIVERS[self.path.suffix.lower()]

    def get_layer_file(self, layer: str) -> Path:
        """Return the file of `layer`. In single-layer formats, layers after the first are sibling files."""
        is_single_file = self.driver in ("GPKG", "OSM")
        return self.path if is_single_file or layer == self.layers[0] else get_layer_path(self.path, layer)

    @property
    def files(self) -> tuple[Path, ...]:
        """The files to open, `path` last."""
        return tuple(dict.fromkeys(map(self.get_layer_file, self.layers)))[::-1]

    @property
    def sidecars(self) -> tuple[Path, ...]:
        if self.driver in ("GPKG", "OSM"):
            return ()
        if self.driver != "ESRI Shapefile":
            return tuple(file.with_suffix(".qml") for file in self.files)
        parts = (file.with_suffix(suffix) for file in self.files for suffix in (".qml", *SHAPEFILE_PARTS))
        return *parts, get_record_path(self.path)

    def stage_files(
        self, other_outputs: Sequence[Path] = (), *, inputs: Sequence[str | Path], overwrite: bool
    ) -> AbstractContextManager[Stage]:
        """Return a staging context for this output's files and for `other_outputs`."""
        outputs = (*other_outputs, *self.sidecars, *self.files)
        return stage_outputs(
            outputs, inputs=inputs, overwrite=overwrite, layers=self.layers, editable=self.editable
        )

    def check_style_conflicts(self, inputs: Sequence[str | Path]) -> None:
        """Reject a style that QGIS would also apply to an input, such as `map.qml` for `map.shp`."""
        for style in (file for file in self.sidecars if file.suffix == ".qml"):
            if owner := find_sidecar_owner(style, inputs):
                raise RoadExtractError(f"{style} would restyle the input {owner}. Choose another -o.")

    def check_crs(self, crs: Any) -> None:
        if self.driver in ("GeoJSON", "OSM") and not is_on_earth(crs):
            raise RoadExtractError(
                f"Cannot write {self.path}: {self.driver} is in longitude and latitude, and the input is "
                "not georeferenced. Give -o a name that ends in .gpkg."
            )
