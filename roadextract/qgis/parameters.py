"""Parameter types: each builds its Processing definition and its command-line arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCsException,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorLayer,
    QgsRectangle,
    QgsReferencedRectangle,
    QgsRunProcess,
    QgsVectorLayer,
)

from .compat import DIRECTORY, DOUBLE, LINES
from .imagery import resolve_imagery
from .layers import decode_source, export_features, find_plain_file, make_absolute


class Run(NamedTuple):
    """The Processing state of one execution of an algorithm."""

    algorithm: Any
    values: dict[str, Any]
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback
    environment: dict[str, str]
    """Environment variables for the program, which parameters add to."""
    canvas: QgsReferencedRectangle | None = None
    """The map canvas extent, or None without a GUI."""

    def read_parameter(self, kind: str, name: str, *args: Any) -> Any:
        """Read a parameter's value with QGIS's `parameterAs<kind>`."""
        return getattr(self.algorithm, "parameterAs" + kind)(self.values, name, self.context, *args)


@dataclass
class Parameter:
    """A string parameter, and the base class of the others. `option` is its CLI option."""

    name: str
    label: str
    option: str = ""
    advanced: bool = False

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterString(self.name, self.label, optional=True)

    def build_arguments(self, run: Run) -> list[str]:
        # With "=", a value that starts with a dash is not parsed as an option.
        return [f"{self.option}={self.read_value(run)}"] if run.read_parameter("String", self.name) else []

    def read_value(self, run: Run) -> Any:
        return run.read_parameter("String", self.name)


@dataclass
class Number(Parameter):
    maximum: float = 1e6
    default: float | None = None

    def build_definition(self) -> QgsProcessingParameterDefinition:
        number = QgsProcessingParameterNumber(
            self.name, self.label, DOUBLE, self.default, self.default is None, 0, self.maximum
        )
        number.setMetadata({"widget_wrapper": {"decimals": 2}})
        return number

    def read_value(self, run: Run) -> float:
        return run.read_parameter("Double", self.name)


@dataclass
class Choice(Parameter):
    values: tuple[str, ...] = ()
    """The first is the default."""

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterEnum(self.name, self.label, list(self.values), defaultValue=0)

    def read_value(self, run: Run) -> str:
        return self.values[run.read_parameter("Enum", self.name)]


@dataclass
class Boolean(Parameter):
    default: bool = False

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterBoolean(self.name, self.label, self.default)

    def build_arguments(self, run: Run) -> list[str]:
        return [self.option] if run.read_parameter("Boolean", self.name) else []


class Directory(Parameter):
    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterFile(self.name, self.label, DIRECTORY, optional=True)


class ExtraOptions(Parameter):
    def build_arguments(self, run: Run) -> list[str]:
        return list(QgsRunProcess.splitCommand(self.read_value(run)))


class IncludedModel(Choice):
    """A bundled model. A directory in the parameter MODEL overrides it."""

    def build_arguments(self, run: Run) -> list[str]:
        return [] if run.read_parameter("String", "MODEL") else super().build_arguments(run)


class Raster(Parameter):
    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterRasterLayer(self.name, self.label)

    def build_arguments(self, run: Run) -> list[str]:
        layer = run.read_parameter("RasterLayer", self.name)
        if layer is None:
            raise QgsProcessingException(run.algorithm.invalidRasterError(run.values, self.name))
        imagery, crs, file_crs = resolve_imagery(layer), layer.crs(), layer.dataProvider().crs()
        run.environment.update(imagery.environment)
        if imagery.is_service or not crs.isValid() or crs == file_crs:
            return [imagery.name]
        if file_crs.isValid():
            raise QgsProcessingException(
                f"The project gives “{layer.name()}” another CRS than its file has, so the roads would be "
                "misplaced. Correct the file with Raster > Projections > Assign Projection."
            )
        return [imagery.name, f"--crs={crs.authid() if crs.authid().startswith('EPSG:') else crs.toWkt()}"]


class Extent(Parameter):
    """An extent on the raster INPUT. For a service without an area, it defaults to the canvas extent."""

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterExtent(self.name, self.label, optional=True)

    def build_arguments(self, run: Run) -> list[str]:
        layer, box = run.read_parameter("RasterLayer", "INPUT"), run.read_parameter("Extent", self.name)
        if resolve_imagery(layer).is_service:
            return self._build_bbox_arguments(run, box, run.read_parameter("ExtentCrs", self.name))
        if box.isNull():
            return []
        if not layer.crs().isValid():
            raise QgsProcessingException(
                "An extent needs imagery with a CRS. Assign one, or clear the extent."
            )
        box = run.read_parameter("Extent", self.name, layer.crs())
        return [f"--bounds={box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()}"]

    def _build_bbox_arguments(
        self, run: Run, box: QgsRectangle, crs: QgsCoordinateReferenceSystem
    ) -> list[str]:
        if box.isNull():
            has_area = run.values.get("AOI") or re.search(
                "--(bbox|bounds|aoi)", run.read_parameter("String", "EXTRA")
            )
            if has_area or run.canvas is None:
                return []
            run.feedback.pushInfo("No extent was given, so the map canvas extent is used.")
            box, crs = run.canvas, run.canvas.crs()
        crs = crs if crs.isValid() else run.read_parameter("RasterLayer", "INPUT").crs()
        wgs84 = QgsCoordinateReferenceSystem("EPSG:4326")
        to_wgs84 = QgsCoordinateTransform(crs, wgs84, run.context.transformContext())
        try:
            box = to_wgs84.transformBoundingBox(box, handle180Crossover=True)
        except QgsCsException:
            raise QgsProcessingException("The extent is outside its CRS. Zoom in, or draw one.") from None
        west, east = (min(max(x, -180), 180) for x in (box.xMinimum(), box.xMaximum()))
        return [f"--bbox={west},{max(box.yMinimum(), -90)},{east},{min(box.yMaximum(), 90)}"]


class Review(Parameter):
    """Any layer of a comparison. The program receives its file, which also identifies the map."""

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterVectorLayer(self.name, self.label, [LINES])

    def build_arguments(self, run: Run) -> list[str]:
        layer = run.read_parameter("VectorLayer", self.name)
        path = decode_source(layer).get("path") if layer is not None else None
        if not path:
            raise QgsProcessingException(f"“{self.label}” must be a layer that Compare with map wrote.")
        project = run.context.project()
        for other in [layer, *(project.mapLayers().values() if project else ())]:
            is_edited = isinstance(other, QgsVectorLayer) and other.isModified()
            if is_edited and decode_source(other).get("path") == path:
                raise QgsProcessingException(f"“{other.name()}” has unsaved edits. Save them first.")
        return [make_absolute(path)]


@dataclass
class Vector(Parameter):
    kinds: tuple[Any, ...] = ()
    optional: bool = False
    positional: bool = False
    """If so, `option` is only the prefix of the options for the layer and the filter."""
    filtered: bool = True
    """Whether the command takes the layer's filter."""

    def build_definition(self) -> QgsProcessingParameterDefinition:
        return QgsProcessingParameterFeatureSource(
            self.name, self.label, list(self.kinds), optional=self.optional
        )

    def build_arguments(self, run: Run) -> list[str]:
        value: Any = run.values.get(self.name)
        source = run.read_parameter("Source", self.name)
        if source is None:
            if self.optional and not value:
                return []
            raise QgsProcessingException(run.algorithm.invalidSourceError(run.values, self.name))
        # A definition carries a selection, a limit or an expression.
        is_subset = isinstance(value, QgsProcessingFeatureSourceDefinition)
        full_run = run._replace(values={self.name: value.source}) if is_subset else run
        layer = full_run.read_parameter("VectorLayer", self.name)
        file = None if is_subset or layer is None else find_plain_file(layer)
        path, name, where = file or export_features(source, layer, run.context, run.feedback)
        options = {"layer": name, "where": where if self.filtered else ""}
        parts = [f"{self.option}-{key}={text}" for key, text in options.items() if text]
        return [path if self.positional else f"{self.option}={path}", *parts]
