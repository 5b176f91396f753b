"""The plugin's entry point: the Processing provider and its setting."""

from __future__ import annotations

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithms import ALGORITHMS
from .installation import SETTING


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "roadextract"

    def name(self) -> str:
        return "roadextract"

    def svgIconPath(self) -> str:
        return str(Path(__file__).with_name("icon.svg"))

    def icon(self) -> QIcon:
        return QIcon(self.svgIconPath())

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(Setting(self.name(), SETTING, "Program", "", valuetype=Setting.FILE))
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())

    # Only a GeoPackage holds several layers with their styles.
    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False


class Plugin:
    def initProcessing(self) -> None:
        self._provider = Provider()
        QgsApplication.processingRegistry().addProvider(self._provider)

    initGui = initProcessing  # QGIS calls this name, and qgis_process the other.

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self._provider)
