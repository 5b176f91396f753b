"""Resolves QGIS vector layers to files that the program can open."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import (
    QgsFeature,
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from .compat import LONG, NESTED, SKIP_VALIDITY_CHECKS, STRING

# Every GDAL build reads these formats identically, with no open options.
_PORTABLE = {".gpkg", ".shp", ".geojson", ".fgb", ".osm", ".pbf"}


class VectorFile(NamedTuple):
    path: str
    layer: str
    where: str = ""


def make_absolute(path: str) -> str:
    """Make `path` absolute, so it cannot be parsed as an option. Symlinks are kept, for their sidecars."""
    return os.path.abspath(path)  # noqa: PTH100


def decode_source(layer: QgsMapLayer) -> dict[str, Any]:
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())


def find_plain_file(layer: QgsVectorLayer) -> VectorFile | None:
    """Return the layer's source file, if reading it directly gives exactly the features that QGIS shows."""
    where = layer.subsetString()
    if layer.providerType() != "ogr" or layer.isModified() or where.lstrip().lower().startswith("select"):
        return None
    parts = {key: value for key, value in decode_source(layer).items() if value or value == 0}
    path, name, _ = (parts.pop(key, "") for key in ("path", "layerName", "subset"))
    if parts or Path(path).suffix.lower() not in _PORTABLE or layer.crs() != layer.dataProvider().crs():
        return None
    return VectorFile(make_absolute(path), name, where) if Path(path).is_file() else None


def export_features(
    source: QgsProcessingFeatureSource,
    layer: QgsVectorLayer | None,
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> VectorFile:
    """Copy the features, as QGIS gives them, to a temporary GeoPackage.

    The file is content-addressed and never rewritten, because training resumes only with identical files.
    """
    temporary = Path(QgsProcessingUtils.generateTempFilename("layer.gpkg"))
    features = source.getFeatures(QgsFeatureRequest(), SKIP_VALIDITY_CHECKS)  # The program repairs them.
    keys = [] if layer is None else [layer.fields()[index].name() for index in layer.primaryKeyAttributes()]
    digest = _write_layer(temporary, "roads", source, features, keys, context, feedback)
    # Copy the coverage layer too, so that a subset of a run is compared only inside its coverage.
    if (coverage := _find_coverage_layer(layer)) is not None:
        digest += _write_layer(
            temporary, "coverage", coverage, coverage.getFeatures(), ["fid"], context, feedback
        )
    output_path = Path(QgsProcessingUtils.tempFolder(), f"layer_{digest}.gpkg")
    if output_path.exists():
        temporary.unlink()
    else:
        temporary.replace(output_path)
    return VectorFile(str(output_path), "roads")


def _find_coverage_layer(layer: QgsVectorLayer | None) -> QgsVectorLayer | None:
    parts = decode_source(layer) if layer is not None and layer.providerType() == "ogr" else {}
    if not parts.get("path", "").lower().endswith(".gpkg") or (parts.get("layerName") or "roads") != "roads":
        return None
    coverage = QgsVectorLayer(f"{parts['path']}|layername=coverage")
    return coverage if coverage.isValid() else None


def _write_layer(
    path: Path,
    name: str,
    source: Any,
    features: Any,
    keys: list[str],
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> str:
    """Write one layer of a GeoPackage, and return a digest of what was written."""
    fields = QgsFields()
    fields.append(QgsField("fid", LONG))  # A comparison refers to the map's features by their ids.
    # A GeoPackage's primary key is already that id.
    copied = [field for field in source.fields() if not (field.name() == "fid" and keys == ["fid"])]
    for field in copied:
        # A database may have lists and maps, which a GeoPackage holds only as text.
        output_field = QgsField(field.name(), STRING) if field.type() in NESTED else QgsField(field)
        if field.name().lower() in ("fid", "geom"):  # These names are reserved in a GeoPackage.
            output_field.setName(f"source_{field.name()}")
        fields.append(output_field)
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", name
    if path.exists():
        options.actionOnExistingFile = QgsVectorFileWriter.ActionOnExistingFile.CreateOrOverwriteLayer
    writer = QgsVectorFileWriter.create(
        str(path), fields, source.wkbType(), source.sourceCrs(), context.transformContext(), options
    )
    digest = hashlib.sha256(source.sourceCrs().toWkt().encode())
    for feature in features:
        if feedback.isCanceled():
            raise QgsProcessingException("Cancelled.")
        copy = QgsFeature(fields)
        copy.setGeometry(feature.geometry())
        copy.setAttributes([feature.id(), *(_flatten_value(feature[field.name()]) for field in copied)])
        digest.update(bytes(copy.geometry().asWkb()) + repr(copy.attributes()).encode())
        if writer.errorMessage() or not writer.addFeature(copy):
            raise QgsProcessingException(f"Cannot copy “{source.sourceName()}”: {writer.errorMessage()}")
    return digest.hexdigest()[:12]


def _flatten_value(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, (list, dict)) else value
