"""Output parameters, and the loading of results into the project."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingOutputRasterLayer,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterVectorDestination,
    QgsRasterLayer,
    QgsVectorLayer,
)

from .compat import LINES
from .layers import decode_source, make_absolute
from .parameters import Run

OUTPUT = "OUTPUT"
_LAYER_TITLES = {"missing": "Mapped, not detected"}


@dataclass
class OutputDirectory:
    """A directory output, and the base class of `OutputGeoPackage`."""

    label: str

    def declare_outputs(self, algorithm: Any) -> None:
        algorithm.addParameter(QgsProcessingParameterFolderDestination(OUTPUT, self.label))

    def resolve_path(self, run: Run) -> str:
        return make_absolute(run.read_parameter("FileOutput", OUTPUT))

    def collect_results(self, run: Run, path: str, report: dict[str, Any]) -> dict[str, Any]:
        return {OUTPUT: path}


@dataclass
class OutputGeoPackage(OutputDirectory):
    layers: tuple[str, ...]
    """The layer names, in z-order from top to bottom."""
    rasters: tuple[str, ...] = ()
    """The optional sidecar rasters, written as `<stem>.<name>.tif`."""

    def declare_outputs(self, algorithm: Any) -> None:
        algorithm.addParameter(QgsProcessingParameterVectorDestination(OUTPUT, self.label, LINES))
        for name in self.layers:
            title = _LAYER_TITLES.get(name, name.capitalize())
            algorithm.addOutput(QgsProcessingOutputVectorLayer(name.upper(), title))
        for name in self.rasters:
            algorithm.addOutput(QgsProcessingOutputRasterLayer(name.upper(), name.capitalize()))

    def resolve_path(self, run: Run) -> str:
        value = run.values.get(OUTPUT)
        if isinstance(value, QgsProcessingOutputLayerDefinition):
            # Reading the full definition would make QGIS load the file's first layer, without its style.
            run = run._replace(values={OUTPUT: value.sink})
        path = Path(make_absolute(run.read_parameter("OutputLayer", OUTPUT)))
        if path.suffix.lower() != ".gpkg":
            raise QgsProcessingException(f"“{self.label}” must be a GeoPackage (.gpkg), not {path.name}.")
        _check_not_in_project(run.context, [path, *self._list_raster_paths(path).values()])
        return str(path)

    def collect_results(self, run: Run, path: str, report: dict[str, Any]) -> dict[str, Any]:
        # An updated map keeps the layer name of the input map.
        map_layer = report.get("metadata", {}).get("layer") if self.layers == ("updated",) else None
        sources = {name: f"{path}|layername={map_layer or name}" for name in self.layers}
        written = [Path(file) for file in report["files"]]
        sources.update(
            {name: str(file) for name, file in self._list_raster_paths(Path(path)).items() if file in written}
        )
        value = run.values.get(OUTPUT)
        if isinstance(value, QgsProcessingOutputLayerDefinition) and value.destinationProject:
            stem = Path(path).stem
            title = value.destinationName or (self.label if stem == OUTPUT else stem)
            for z_order, (name, source) in enumerate(reversed(sources.items())):
                self._load_layer(run.context, value.destinationProject, name, source, title, z_order)
        return {OUTPUT: path, **{name.upper(): source for name, source in sources.items()}}

    def _list_raster_paths(self, path: Path) -> dict[str, Path]:
        return {name: path.with_suffix(f".{name}.tif") for name in self.rasters}

    def _load_layer(
        self, context: QgsProcessingContext, project: Any, name: str, source: str, title: str, z_order: int
    ) -> None:
        # Processing skips the default style of a layer that it opens itself. Older releases stack
        # layers in the order of their ids, which begin with the name given to the constructor.
        layer = (QgsRasterLayer if name in self.rasters else QgsVectorLayer)(source, f"{z_order}_{name}")
        context.temporaryLayerStore().addMapLayer(layer)
        layer_title = f"{_LAYER_TITLES.get(name, name)} ({title})"
        details = QgsProcessingContext.LayerDetails(layer_title, project, name.upper())
        details.forceName, details.layerSortKey = True, z_order
        context.addLayerToLoadOnCompletion(layer.id(), details)


def _check_not_in_project(context: QgsProcessingContext, files: list[Path]) -> None:
    """Raise if one of `files` is loaded: QGIS would read stale data, and Windows would lock the file."""
    for layer in context.project().mapLayers().values() if context.project() else ():
        for file in files:
            with suppress(OSError):
                if file.samefile(decode_source(layer).get("path") or ""):
                    raise QgsProcessingException(
                        f"{file} is open in this project, as “{layer.name()}”. "
                        "Remove its layers, or choose another output."
                    )
