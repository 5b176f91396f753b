"""Packages the `qgis` directory as an installable plugin zip."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from roadextract import __version__
from roadextract.errors import RoadExtractError
from roadextract.outputs.staging import stage_outputs

NAME = "roadextract_plugin"  # Named `roadextract`, it would shadow the library from QGIS's Python.
_SOURCE = Path(__file__).parents[1] / "qgis"


def find_own_executable() -> str | None:
    """Find the `roadextract` command of this installation."""
    directories = [str(Path(sys.argv[0]).parent.resolve()), sysconfig.get_path("scripts")]
    # Python 3.11 adds Windows's .exe only to a bare name, so the directories form a search path.
    executable = shutil.which("roadextract", path=os.pathsep.join(directories))
    return executable and str(Path(executable).absolute())


def write_plugin(output: Path, program: str | None, *, overwrite: bool = False) -> None:
    """Write the zip. It stores the path `program`, as a virtual environment is seldom on QGIS's PATH."""
    if output.suffix.lower() != ".zip":
        raise RoadExtractError(f"Cannot write {output}: the name given to -o must end in .zip.")
    files = {path.name: path.read_bytes() for path in sorted(_SOURCE.iterdir()) if path.is_file()}
    files["metadata.txt"] += f"version={__version__}\n".encode()
    files["program.txt"] = (program or "").encode()
    with (
        stage_outputs([output], inputs=[], overwrite=overwrite) as stage,
        ZipFile(stage.get_staged_path(output), "w", ZIP_DEFLATED) as archive,
    ):
        for name, content in files.items():
            archive.writestr(f"{NAME}/{name}", content)
