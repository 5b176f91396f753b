"""Atomic file writes: a crash leaves either the old file or the complete new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file, `NAME.part`, that replaces `path` if the block raises no exception."""
    temporary_path = path.with_name(path.name + ".part")
    try:
        with temporary_path.open("wb") as file:
            yield file
        commit_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def commit_file(temporary_path: Path, path: Path) -> None:
    """Rename `temporary_path` to `path`. Without the fsync, a power loss could leave `path` empty."""
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    temporary_path.replace(path)
