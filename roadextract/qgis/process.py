"""Runs the program as a subprocess, relays its messages and progress, and forwards Cancel."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
import subprocess
import time
from collections import deque
from typing import Any

from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QCoreApplication, QProcess, QProcessEnvironment

from .installation import build_environment, find_program

KILL_TIMEOUT_S = 15  # From Cancel to kill. A kill loses no finished work, but leaves scratch files.
TEXT_INTERVAL_S = 10  # QGIS also adds each progress text to its log.


class ProgramError(Exception):
    """An error message from the program, about a problem that the user can fix."""


def run_program(
    arguments: list[str], credentials: dict[str, str], feedback: QgsProcessingFeedback
) -> dict[str, Any]:
    """Run a command, and return what it prints with --json."""
    program = find_program()
    join_arguments = subprocess.list2cmdline if os.name == "nt" else shlex.join
    feedback.pushCommandInfo(join_arguments([program, *map(_redact_argument, arguments)]))
    process = _start_process(program, [*arguments, "--json"], credentials)
    stderr, deadline = _StderrRelay(feedback), math.inf
    try:
        while process.state() != QProcess.ProcessState.NotRunning and time.monotonic() < deadline:
            process.waitForFinished(100)
            while process.canReadLine():
                stderr.relay_line(process.readLine())
            # qgis_process, and batches in older releases, run on the thread that must notice Cancel.
            QCoreApplication.processEvents()
            if feedback.isCanceled() and deadline == math.inf:
                process.closeWriteChannel()
                deadline = time.monotonic() + KILL_TIMEOUT_S
    finally:
        process.kill()
        process.waitForFinished()
    for line in bytes(process.readAllStandardError()).splitlines():
        stderr.relay_line(line)
    crashed = process.exitStatus() != QProcess.ExitStatus.NormalExit
    if not crashed and not process.exitCode():
        try:
            return dict(json.loads(bytes(process.readAllStandardOutput())))
        except (TypeError, ValueError):
            raise QgsProcessingException(f"{program} printed no JSON result. Is it roadextract?") from None
    if feedback.isCanceled():
        raise QgsProcessingException("Cancelled. Finished work is kept: run again with the same output.")
    if stderr.plain_lines and stderr.plain_lines[-1].startswith("Error: "):
        raise ProgramError(stderr.plain_lines[-1].partition(" ")[2])
    reason = "was killed, perhaps for lack of memory" if crashed else f"failed with code {process.exitCode()}"
    raise QgsProcessingException("\n".join([f"{program} {reason}.", *stderr.plain_lines]))


def _redact_argument(argument: str) -> str:
    """Reduce a URL to its host, because logs are shared and a key may be anywhere in a URL."""
    argument = re.sub(r"(?s)/vsicurl\?.*", "/vsicurl?…", argument)
    return re.sub(r"(?s)(https?://)(?:[^/?]*@)?([^/?#]*).*", r"\1\2/…", argument)


def _start_process(program: str, arguments: list[str], credentials: dict[str, str]) -> QProcess:
    variables = QProcessEnvironment()
    for name, value in {**build_environment(os.environ), **credentials}.items():
        variables.insert(name, value)
    process = QProcess()
    process.setProcessEnvironment(variables)
    process.setReadChannel(QProcess.ProcessChannel.StandardError)
    process.start(program, arguments)
    if not process.waitForStarted():
        raise QgsProcessingException(f"Cannot start {program}: {process.errorString()}")
    return process


class _StderrRelay:
    """Relays JSON lines as messages and progress, and buffers the most recent other lines."""

    def __init__(self, feedback: QgsProcessingFeedback) -> None:
        self.plain_lines: deque[str] = deque(maxlen=20)
        self._feedback, self._next_text_time = feedback, 0.0

    def relay_line(self, raw: Any) -> None:
        line, feedback = bytes(raw).decode(errors="replace").strip(), self._feedback
        try:
            event = json.loads(line)
            text = event["text"]
        except (KeyError, TypeError, ValueError):
            self.plain_lines.extend([line] if line else [])
            return
        if "percent" not in event:
            (feedback.pushInfo if event["level"] in ("debug", "info") else feedback.pushWarning)(text)
            return
        feedback.setProgress(0.95 * event["percent"])  # The outputs are still to be written.
        if event["percent"] and time.monotonic() > self._next_text_time:
            feedback.setProgressText(text)
            self._next_text_time = time.monotonic() + TEXT_INTERVAL_S
