"""Runs in QGIS's own Python: installs the plugin's zip, then executes calls from test_qgis.py."""

import json
import os
import sys
import traceback
from glob import glob
from pathlib import Path
from unittest.mock import Mock

import qgis.utils
from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsCoordinateReferenceSystem,
    QgsDataSourceUri,
    QgsFeature,
    QgsGeometry,
    QgsLayerTreeModel,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelOutput,
    QgsProcessingModelParameter,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterRasterLayer,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.core import QgsProcessingModelChildParameterSource as Source
from qgis.gui import QgsBrowserGuiModel, QgsLayerTreeView, QgsMapCanvas, QgsMessageBar
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QMainWindow, QTextEdit

PLUGIN = "roadextract_plugin"


def start_qgis(archive, plugins):
    """The Plugin Manager's steps. The desktop itself is not started, as it goes online for its news."""
    application = QgsApplication([], True)
    application.initQgis()
    sys.path += [QgsApplication.pkgDataPath() + "/python" + part for part in ("", "/plugins")] + [plugins]
    qgis.utils.iface = Mock()
    for name, part in {
        "mainWindow": QMainWindow(),
        "mapCanvas": QgsMapCanvas(),
        "messageBar": QgsMessageBar(),
        "browserModel": QgsBrowserGuiModel(),
        "activeLayer": None,
        "layerTreeView": QgsLayerTreeView(),
    }.items():
        getattr(qgis.utils.iface, name).return_value = part
    application.tree = QgsLayerTreeModel(QgsProject.instance().layerTreeRoot())
    qgis.utils.iface.layerTreeView().setModel(application.tree)
    from processing.core.Processing import Processing
    from pyplugin_installer.unzip import unzip

    Processing.initialize()
    unzip(archive, plugins)
    qgis.utils.plugin_paths = [plugins]
    qgis.utils.updateAvailablePlugins()
    assert qgis.utils.loadPlugin(PLUGIN) and qgis.utils.startPlugin(PLUGIN)
    return application


def create_algorithm(name):
    return QgsApplication.processingRegistry().createAlgorithmById("roadextract:" + name)


def add(source, name="layer", provider="ogr", where=None, wkt=(), select=None, crs=None):
    """Add a layer to the project, and return its id. `wkt` are features to add as unsaved edits."""
    layer = (QgsRasterLayer if provider in ("gdal", "wms") else QgsVectorLayer)(source, name, provider)
    assert layer.isValid()
    if where:
        layer.setSubsetString(where)
    if crs:
        layer.setCrs(QgsCoordinateReferenceSystem(crs))
    for text in wkt:
        layer.startEditing()
        feature = QgsFeature(layer.fields())
        feature.setGeometry(QgsGeometry.fromWkt(text))
        assert layer.addFeature(feature)
    if select:
        layer.selectByExpression(select)
    return QgsProject.instance().addMapLayer(layer).id()


def clear_project():
    QgsProject.instance().clear()


def list_layers():
    """Return the name and renderer type of each layer of the project, from top to bottom."""
    layers = QgsProject.instance().layerTreeRoot().layerOrder()
    return [[layer.name(), layer.renderer().type()] for layer in layers]


def render_layer(source, path):
    """Render `source` with its default style on white to `path`, and return the renderer type."""
    layer = (QgsRasterLayer if source.endswith(".tif") else QgsVectorLayer)(source, "layer")
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(layer.extent())
    settings.setOutputSize(QSize(400, 400))
    settings.setBackgroundColor(QColor("white"))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(path)
    return layer.renderer().type()


def set_program(path):
    from processing.core.ProcessingConfig import ProcessingConfig

    ProcessingConfig.setSettingValue("ROADEXTRACT_PROGRAM", path)


class Feedback(QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.percents = []
        self.progressChanged.connect(self.percents.append)


def run(name, parameters, selected=(), cancel_at=None):
    """`cancel_at` is a pattern: Cancel is pressed once a file matches it."""
    import processing

    for key in selected:
        parameters[key] = QgsProcessingFeatureSourceDefinition(parameters[key], True)
    feedback, results, error = Feedback(), None, None
    if cancel_at:
        feedback.progressChanged.connect(lambda: glob(cancel_at) and feedback.cancel())  # noqa: PTH207
    try:
        results = processing.run(create_algorithm(name), parameters, feedback=feedback)
    except QgsProcessingException as exception:
        error = str(exception)
    return {"results": results, "error": error, "log": feedback.textLog(), "percents": feedback.percents}


def build_arguments(name, field, value, selected=False):
    """Return the command-line arguments of one parameter."""
    from processing.tools.dataobjects import createContext
    from roadextract_plugin.parameters import Run

    instance = create_algorithm(name)
    value = QgsProcessingFeatureSourceDefinition(value, True) if selected else value
    call = Run(instance, {field: value}, createContext(), QgsProcessingFeedback(), {})
    return next(each for each in instance.inputs if each.name == field).build_arguments(call)


def resolve_source(source):
    """The name and the variables for a GDAL layer. Only QGIS 3.40 and later open one that has credentials."""
    from roadextract_plugin.imagery import resolve_imagery

    return resolve_imagery(Mock(providerType=lambda: "gdal", source=lambda: source))[:2]


def store_credentials(user, password):
    """Store credentials in QGIS's authentication database, and return the configuration id."""
    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("master", True)
    config.setName("test")
    config.setConfigMap({"username": user, "password": password})
    return manager.storeAuthenticationConfig(config)[1].id()


def encode_source(parameters):
    """Encode a layer source as QGIS's dialogs do."""
    uri = QgsDataSourceUri()
    for name, text in parameters.items():
        uri.setParam(name, text)
    return bytes(uri.encodedUri()).decode()


def show_on_canvas(crs, bounds):
    canvas = qgis.utils.iface.mapCanvas()
    canvas.setDestinationCrs(QgsCoordinateReferenceSystem(crs))
    canvas.setExtent(QgsRectangle(*bounds))
    return canvas.extent().asWktPolygon()


def edit_field(layer_id, field, value, save):
    """Give every feature this value, as a user would in the attribute table."""
    layer = QgsProject.instance().mapLayer(layer_id)
    layer.startEditing()
    for feature in layer.getFeatures():
        assert layer.changeAttributeValue(feature.id(), layer.fields().indexOf(field), value)
    assert not save or layer.commitChanges()


def press_run(window):
    """Click Run, wait for completion, and return the log."""
    window.show()  # a hidden one deletes itself when it is done
    window.runButton().click()
    while window.cancelButton().isEnabled():
        QTest.qWait(20)
    return window.findChild(QTextEdit, "txtLog").toPlainText()


def run_dialog(name, parameters):
    from processing.gui.AlgorithmDialog import AlgorithmDialog

    window = AlgorithmDialog(create_algorithm(name))
    window.setParameters(parameters)
    return press_run(window)


def run_batch(name, rows):
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
    from processing.tools.dataobjects import createContext

    window = BatchAlgorithmDialog(create_algorithm(name))
    panel = window.mainWidget()
    panel.checkLoadLayersOnCompletion.setChecked(True)
    for index, row in enumerate(rows):
        if index >= panel.batchRowCount():
            panel.addRow()
        output = row.pop("OUTPUT")
        for wrapper in filter(None, panel.wrappers[index]):
            if wrapper.parameterDefinition().name() in row:
                wrapper.setParameterValue(row[wrapper.parameterDefinition().name()], createContext())
        panel.tblParameters.cellWidget(index + 1, panel.parameter_to_column["OUTPUT"]).setValue(output)
    return press_run(window)


def save_model(path):
    """As the modeller saves it: Extract roads, whose roads go to Compare with map."""
    model = QgsProcessingModelAlgorithm("update")
    for parameter in (QgsProcessingParameterRasterLayer("scene"), QgsProcessingParameterFeatureSource("map")):
        model.addModelParameter(parameter, QgsProcessingModelParameter(parameter.name()))
    extract, compare = map(QgsProcessingModelChildAlgorithm, ("roadextract:extract", "roadextract:compare"))
    extract.setChildId("extract")
    extract.addParameterSources("INPUT", [Source.fromModelParameter("scene")])
    compare.setChildId("compare")
    compare.addParameterSources("INPUT", [Source.fromChildOutput("extract", "ROADS")])
    compare.addParameterSources("MAP", [Source.fromModelParameter("map")])
    output = QgsProcessingModelOutput("differences")
    output.setChildId("compare")
    output.setChildOutputName("OUTPUT")
    compare.setModelOutputs({"differences": output})
    model.addChildAlgorithm(extract)
    model.addChildAlgorithm(compare)
    model.updateDestinationParameters()
    assert model.toFile(path)
    return model.destinationParameterDefinitions()[0].name()


if __name__ == "__main__":
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # QGIS prints too
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    application = start_qgis(*sys.argv[1:])
    sys.excepthook = sys.__excepthook__  # QGIS's own waits for a click
    for line in sys.stdin:
        name, args, options = json.loads(line)
        try:
            response = {"value": globals()[name](*args, **options)}
        except Exception:
            response = {"traceback": traceback.format_exc()}
        print(json.dumps(response), file=responses)
    os._exit(0)  # Qt's objects do not survive Python's order of destruction
