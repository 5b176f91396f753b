"""The run directory: its lock, its manifest of generated files, and its run metadata."""

import csv
import io
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from roadextract.errors import RoadExtractError
from roadextract.io.atomic import write_atomically
from roadextract.io.checksums import Manifest
from roadextract.io.names import is_os_metadata_file
from roadextract.model.store import CARD, INT8, ONNX, WEIGHTS
from roadextract.training.recipe import Recipe

log = logging.getLogger(__name__)

METADATA_FILE, CHECKPOINT, _LOCK = "run.json", "checkpoint.pt", ".roadextract.lock"
_STATE = (CHECKPOINT, *(f"model/{name}" for name in (CARD, WEIGHTS, ONNX, INT8)))
_SCRATCH_PATTERN = "scratch-" + "[0-9a-f]" * 12
_REPORTS = ("recipe.toml", "metrics.csv", "crops.png", "predictions.png", "curves.png")


class RunDirectory:
    """Files are written in `scratch` and then published, so that the manifest records each of them."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, Manifest(path)
        self.scratch = path / f"scratch-{uuid4().hex[:12]}"
        self._skipped_reports: set[str] = set()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def metadata(self) -> dict[str, Any]:
        """The state that a resumed run needs. Empty if run.json is missing or not that of a training run."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            metadata = json.loads((self / METADATA_FILE).read_bytes())
            if isinstance(metadata["key"], str) and "architecture" in metadata["recipe"]:
                return dict(metadata)
        return {}

    def read_metadata(self, key: str) -> dict[str, Any]:
        return self.metadata if self.metadata.get("key") == key else {}

    def update_metadata(self, **metadata: Any) -> None:
        self._write_metadata(self.metadata | metadata)

    @contextmanager
    def lock_directory(self, key: str, recipe: Recipe, overwrite: bool) -> Iterator[None]:
        """Lock the directory, or raise. `key` identifies the data and settings; an equal key resumes."""
        if not (self.metadata or self._is_unused()):
            raise RoadExtractError(f"{self.path} exists and is not a training run. Choose another -o.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self / _LOCK).acquire(timeout=0)
        except Timeout:
            raise RoadExtractError(f"Another run is training in {self.path}.") from None
        except OSError as error:
            raise RoadExtractError(f"Cannot write in {self.path}: {error.strerror}.") from error
        try:
            with lock:
                if self.metadata and not self.manifest.path.exists():  # Version 0.1.0 wrote no manifest.
                    for file in filter(Path.exists, map(self.__truediv__, (*_STATE, *_REPORTS))):
                        self.manifest.record_file(file)
                self._check_usable(key, recipe, overwrite)
                for stale in self.path.glob(_SCRATCH_PATTERN):
                    shutil.rmtree(stale, ignore_errors=True)
                self.scratch.mkdir()
                yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            (self / _LOCK).unlink(missing_ok=True)
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def begin_run(self, key: str, recipe: Recipe, parent_digest: str | None) -> None:
        """Replace any earlier run with this one. Call it only after the data has passed every check."""
        if self.read_metadata(key):
            return
        try:
            # Reports are removed first, so that a locked one raises before the model is deleted.
            self.manifest.remove_files(*map(self.__truediv__, (*_REPORTS, "results.md", "errors", *_STATE)))
        except PermissionError as error:
            raise RoadExtractError(f"Cannot replace {error.filename}. Close it and try again.") from error
        self._write_metadata({"key": key, "recipe": recipe.to_stored(), "parent": parent_digest})

    def publish_files(self, name: str) -> None:
        """Copy a file, or a directory's files, from `scratch` to the run directory."""
        draft = self.scratch / name
        for file in sorted(draft.iterdir()) if draft.is_dir() else [draft]:
            with (
                file.open("rb") as source,
                self.manifest.write_file(self.path / file.relative_to(self.scratch)) as copy,
            ):
                shutil.copyfileobj(source, copy)

    @contextmanager
    def draft_report(self, name: str) -> Iterator[Path]:
        """Yield a scratch path for a report, then publish it. A failure to publish only logs a warning."""
        yield self.scratch / name
        try:
            self.publish_files(name)
        except (PermissionError, RoadExtractError):  # On Windows, a spreadsheet locks its open files.
            if name not in self._skipped_reports:
                log.warning(
                    "%s is open in another program or was changed, so it is not updated.", self / name
                )
            self._skipped_reports.add(name)

    def write_text(self, name: str, text: str) -> None:
        with self.draft_report(name) as draft:
            draft.write_bytes(text.encode())

    def write_metrics(self, rows: Sequence[dict[str, Any]], sources: Sequence[str]) -> None:
        columns, text = ("step", "minutes", "loss", "held_loss", "iou", "threshold"), io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*columns, *(f"iou_{name}" for name in sources)])
        for row in rows:
            values = [*(row[key] for key in columns), *map(row["by_source"].get, range(len(sources)))]
            writer.writerow("" if value is None or value != value else round(value, 4) for value in values)
        self.write_text("metrics.csv", text.getvalue())

    def _write_metadata(self, metadata: dict[str, Any]) -> None:
        with write_atomically(self / METADATA_FILE) as file:
            file.write(json.dumps(metadata, indent=2).encode())

    def _is_unused(self) -> bool:
        """A run that was killed before `begin_run` leaves only its lock, manifest and scratch directory."""
        if not self.path.is_dir():
            return not self.path.exists()
        entries = set(self.path.iterdir()) - {self / _LOCK, *self.path.glob(_SCRATCH_PATTERN)}
        if self.manifest.path in entries:
            return self / METADATA_FILE not in entries
        return all(map(is_os_metadata_file, entries))

    def _check_usable(self, key: str, recipe: Recipe, overwrite: bool) -> None:
        metadata = self.read_metadata(key)
        if "result" in metadata:
            return
        if not (metadata or overwrite) and any((self / name).exists() for name in _STATE):
            raise RoadExtractError(
                f"{self.path} holds a run with other data or settings: {self._describe_changes(recipe)}. "
                "Choose another -o, or replace it with --overwrite."
            )
        reports = () if metadata else (*_REPORTS, *["results.md"] * bool(recipe.benchmark))
        for file in map(self.__truediv__, (*_STATE, *reports)):
            if file.exists() and not self.manifest.is_unmodified(file):
                raise RoadExtractError(
                    f"{file} is damaged or was modified, so it is kept. Move or delete it"
                    f"{' to restart from step 0' * (file.name == CHECKPOINT)}, or choose another -o."
                )

    def _describe_changes(self, recipe: Recipe) -> str:
        """Describe how the stored run differs from the requested `recipe`."""
        changed = [
            f"[{key}] differs"
            if isinstance(old, dict) or key in ("source", "cosine", "photos", "benchmark")
            else f"{key} was {'not set' if old in (None, '', []) else json.dumps(old)}"
            for key, old in recipe.find_differences(self.metadata.get("recipe", {})).items()
        ]
        return ", ".join(changed) or "its files, the options that read them or its starting model differ"
