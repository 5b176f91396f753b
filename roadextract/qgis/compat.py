"""Constants whose names changed between QGIS 3.22 and 4."""

from qgis.core import (
    Qgis,
    QgsProcessing,
    QgsProcessingFeatureSource,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
)
from qgis.PyQt.QtCore import QMetaType, QVariant

if Qgis.QGIS_VERSION_INT >= 33800:
    LONG, STRING = QMetaType.Type.LongLong, QMetaType.Type.QString
    NESTED = (QMetaType.Type.QVariantList, QMetaType.Type.QStringList, QMetaType.Type.QVariantMap)
else:
    LONG, STRING = QVariant.LongLong, QVariant.String
    NESTED = (QVariant.List, QVariant.StringList, QVariant.Map)

# QGIS 3.36 moved these enums to `Qgis`, and keeps the scoped names below as aliases.
ADVANCED = QgsProcessingParameterDefinition.Flag.FlagAdvanced
DOUBLE = QgsProcessingParameterNumber.Type.Double
DIRECTORY = QgsProcessingParameterFile.Behavior.Folder
LINES = QgsProcessing.SourceType.TypeVectorLine
POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon
SKIP_VALIDITY_CHECKS = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
