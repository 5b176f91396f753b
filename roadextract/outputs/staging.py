"""Output staging: files are written in a work directory, checked against overwrite rules, then renamed."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from roadextract.errors import RoadExtractError
from roadextract.io.atomic import commit_file
from roadextract.io.checksums import EMBEDDING_SUFFIXES, embed_checksum
from roadextract.io.names import is_os_metadata_file
from roadextract.outputs.geopackage import copy_user_styles
from roadextract.outputs.qml import is_generated_style
from roadextract.outputs.replacing import Replacement

log = logging.getLogger(__name__)

# Stale sidecars, from which GDAL would read outdated overviews, statistics and spatial indexes.
_STALE_SIDECARS = ("{name}.ovr", "{name}.aux.xml", "{name}.msk")
_STALE_SHAPEFILE_SIDECARS = ("{stem}.qix", "{stem}.sbn", "{stem}.sbx", "{stem}.qpj")


@dataclass(frozen=True)
class Stage:
    """A work directory next to the outputs. Files are written here and published by atomic rename."""

    directory: Path
    consumed: list[Path] = field(default_factory=list)
    """The directories of resumable work that this run used. Only these are deleted when it completes."""

    @classmethod
    def from_output(cls, output: Path) -> "Stage":
        return cls(output.with_name(output.name + ".work"))

    def get_staged_path(self, output: Path) -> Path:
        """Return the temporary path at which to write `output`."""
        return self.directory / "outputs" / output.name

    @property
    def blocks(self) -> Path:
        """The directory of completed blocks, which persists after an interruption."""
        return self.directory / "blocks"

    @property
    def tiles(self) -> Path:
        """The directory of downloaded imagery, which persists after an interruption."""
        return self.directory / "tiles"

    @property
    def scratch(self) -> Path:
        """The directory of temporary files."""
        return self.directory / "scratch"


@contextmanager
def stage_outputs(
    outputs: Sequence[Path],
    *,
    inputs: Sequence[str | Path],
    overwrite: bool,
    layers: Sequence[str] = (),
    editable: Sequence[str] = (),
) -> Iterator[Stage]:
    """Check the overwrite rules, yield a locked `Stage`, then publish `outputs` in order.

    The last output names the work directory, and publishing it marks the run as complete. `layers` are
    those to be written to a GeoPackage, and `editable` the fields whose edits the caller preserves.
    """
    main, replacement = outputs[-1], Replacement(outputs, inputs, overwrite, layers, editable)
    stage = Stage.from_output(main)
    # The journal lists the outputs that an interrupted run had begun to replace.
    journal = stage.directory / "publishing"
    interrupted_names = journal.read_text(encoding="utf-8").splitlines() if journal.is_file() else []
    replacement.check_outputs(interrupted_names)
    with _lock_stage(stage, main):
        yield stage
        replacement.check_outputs(interrupted_names)  # Recheck, since a run can take hours.
        journal.write_text("\n".join(output.name for output in outputs), encoding="utf-8")
        for output in outputs:
            _publish_file(stage.get_staged_path(output), output)
        journal.unlink()
        _remove_directories(*([stage.blocks, stage.tiles] if overwrite else stage.consumed))


@contextmanager
def _lock_stage(stage: Stage, main: Path) -> Iterator[None]:
    """Create and lock the work directory. Afterwards, delete it unless it holds resumable work."""
    if not main.parent.is_dir():
        raise RoadExtractError(f"Cannot write {main}: there is no directory {main.parent}.")
    if not all(map(_is_work_entry, stage.directory.glob("*"))):
        raise RoadExtractError(
            f"{stage.directory} is needed as a work directory but holds other files. Move it."
        )
    try:
        stage.directory.mkdir(exist_ok=True)
        (lock := FileLock(stage.directory / "lock")).acquire(timeout=0)
    except Timeout:
        raise RoadExtractError(f"Another run is writing {main}. Wait for it, or choose another -o.") from None
    except OSError as error:
        raise RoadExtractError(f"Cannot write in {main.parent}: {error.strerror}.") from error
    temporary_directories = stage.scratch, stage.get_staged_path(main).parent
    try:
        _remove_directories(*temporary_directories)
        for directory in temporary_directories:
            directory.mkdir()
        yield
    finally:
        _remove_directories(*temporary_directories)
        resumable_files = stage.directory / "publishing", *stage.blocks.glob("*/*"), *stage.tiles.rglob("*")
        is_resumable = any(file.is_file() and not is_os_metadata_file(file) for file in resumable_files)
        lock.release()  # Windows cannot delete a lock file that is held.
        if not is_resumable and all(map(_is_work_entry, stage.directory.glob("*"))):
            _remove_directories(stage.directory)


def _is_work_entry(entry: Path) -> bool:
    names = "lock", "blocks", "tiles", "scratch", "outputs", "publishing"
    return entry.name in names or is_os_metadata_file(entry)


def _remove_directories(*directories: Path) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


def _publish_file(staged_file: Path, output: Path) -> None:
    suffix = output.suffix.lower()
    if suffix == ".qml" and output.exists() and not is_generated_style(output):
        log.info("Kept your style %s.", output)
        return
    if suffix in (".prj", ".cpg", ".qml") and not staged_file.exists():  # These sidecars are optional.
        output.unlink(missing_ok=True)
        return
    if suffix == ".gpkg" and output.exists():
        copy_user_styles(output, staged_file)
    if suffix in EMBEDDING_SUFFIXES:  # Layers and styles get their checksums as they are written.
        embed_checksum(staged_file)
    try:
        commit_file(staged_file, output)
    except OSError as error:
        raise RoadExtractError(
            f"Cannot replace {output}: {error.strerror}. Close it and run the same command again."
        ) from error
    for stale in _STALE_SIDECARS + _STALE_SHAPEFILE_SIDECARS * (suffix == ".shp"):
        output.with_name(stale.format(name=output.name, stem=output.stem)).unlink(missing_ok=True)
