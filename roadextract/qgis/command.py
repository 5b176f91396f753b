"""The base class of the algorithms, which converts dialog values to a command line and runs it."""

from __future__ import annotations

import re
from typing import Any

import qgis.utils
from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsReferencedRectangle,
)

from .compat import ADVANCED
from .destinations import OutputDirectory
from .parameters import Parameter, Run
from .process import ProgramError, run_program


class Command(QgsProcessingAlgorithm):
    """A subclass declares its id (`key`), its `title`, the program's `command`, its inputs and outputs."""

    key: str
    title: str
    command: str
    inputs: tuple[Parameter, ...]
    destination: OutputDirectory
    statistics: tuple[tuple[str, str], ...]
    """The keys of the command's JSON that become numeric outputs, each with its label."""

    def name(self) -> str:
        return self.key

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return "\n".join(" ".join(part.split()) for part in (self.__doc__ or "").split("\n\n"))

    def createInstance(self) -> Command:
        return type(self)()

    def validateInputCrs(self, parameters: dict[str, Any], context: QgsProcessingContext) -> bool:
        return True  # The program reprojects, so layers may differ in CRS.

    def initAlgorithm(self, configuration: dict[str, Any] | None = None) -> None:
        for parameter in self.inputs:
            definition = parameter.build_definition()
            if parameter.advanced:
                definition.setFlags(definition.flags() | ADVANCED)
            self.addParameter(definition)
        self.destination.declare_outputs(self)
        for key, label in self.statistics:
            self.addOutput(QgsProcessingOutputNumber(key.upper(), label))

    def prepareAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """Capture the canvas extent. Only this method runs on the GUI thread."""
        self._canvas = None
        if qgis.utils.iface is not None:
            canvas = qgis.utils.iface.mapCanvas()
            self._canvas = QgsReferencedRectangle(canvas.extent(), canvas.mapSettings().destinationCrs())
        return True

    def processAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        run = Run(self, parameters, context, feedback or QgsProcessingFeedback(), {}, self._canvas)
        output = self.destination.resolve_path(run)
        arguments = [argument for parameter in self.inputs for argument in parameter.build_arguments(run)]
        try:
            report = run_program(
                [self.command, f"--output={output}", *arguments], run.environment, run.feedback
            )
        except ProgramError as error:
            raise QgsProcessingException(self._add_dialog_labels(str(error))) from None
        values = self.extract_statistics(report, run.feedback)
        for key, label in self.statistics:
            if values.get(key) is not None:
                run.feedback.pushInfo(f"{label}: {round(values[key], 3)}")
        statistics = {key.upper(): values.get(key) for key, _ in self.statistics}
        return {**self.destination.collect_results(run, output, report), **statistics}

    def extract_statistics(self, report: dict[str, Any], feedback: QgsProcessingFeedback) -> dict[str, Any]:
        """Return the values of `statistics`, by key."""
        return report

    def _add_dialog_labels(self, message: str) -> str:
        """Append the dialog label of each CLI option that `message` names."""
        labels = {option: each.label for each in self.inputs for option in each.option.split()}
        labels["-o"] = self.destination.label
        options = dict.fromkeys(re.findall(r"(?<![\w-])(?:-o\b|--[a-z-]+)", message))
        hints = [f"{option} is “{labels[option]}”" for option in options if option in labels]
        if any(option not in labels for option in options):
            hints.append(f"other options go in “{self.inputs[-1].label}”")
        return f"{message} (Here, {'; '.join(hints)}.)" if hints else message
