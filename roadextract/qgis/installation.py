"""Locates the executable, and builds an environment that isolates it from the libraries of QGIS."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException

SETTING = "ROADEXTRACT_PROGRAM"
_SETTING_MENU = "Settings > Options > Processing > Providers > roadextract > Program"
# GDAL_HTTP_* is passed on, as it holds the user's proxy and credentials.
_QGIS_VARIABLE = re.compile("PYTHON|__PYVENV|PROJ_|GDAL_(?!HTTP_)|GEOTIFF_|QT_|QGIS_|DYLD_|MPLBACKEND")


def find_program() -> str:
    """Find the executable in QGIS's options, then on PATH, then at the path recorded in program.txt."""
    if path := ProcessingConfig.getSetting(SETTING):
        if program := shutil.which(path) or shutil.which(f"{path}.exe"):  # Only a bare name gets .exe.
            return program
        raise QgsProcessingException(f"{path} is not a program. Correct it in {_SETTING_MENU}.")
    hint = Path(__file__).with_name("program.txt")
    for name in ["roadextract", *(hint.read_text(encoding="utf-8").splitlines() if hint.exists() else [])]:
        if program := shutil.which(name):
            return program
    raise QgsProcessingException(
        f"The roadextract program was not found. Install it outside QGIS, then choose it in {_SETTING_MENU}. "
        "In a virtual environment it is bin/roadextract, or Scripts\\roadextract.exe on Windows."
    )


def build_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    env = {name: value for name, value in inherited.items() if not _QGIS_VARIABLE.match(name)}
    if root := inherited.get("OSGEO4W_ROOT"):  # Windows would find QGIS's DLLs along PATH.
        entries = env.get("PATH", "").split(os.pathsep)
        env["PATH"] = os.pathsep.join(f for f in entries if Path(root) not in (Path(f), *Path(f).parents))
    return {**env, "PYTHONIOENCODING": "utf-8", "ROADEXTRACT_SUPERVISED": "1"}
