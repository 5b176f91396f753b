"""A release's archive, unpacked. Each was written by that release (make_*.py): never rebuild one."""

import hashlib
import json
import re
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def expected(version, tmp_path, monkeypatch):
    """What the release `version` reported. The test runs in a fresh copy of the files that it stored."""
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("facts.json").read_text())


@pytest.fixture
def relocate_run(expected):
    """Give a stored run the key that the release would compute here, as keys hash files' paths and times."""

    def describe_file(match):
        path = Path(match[1]).resolve()
        return repr((str(path), path.stat().st_size, path.stat().st_mtime_ns, path.stat().st_ctime_ns))

    def relocate(directory):
        path = Path(directory, "run.json")
        metadata = json.loads(path.read_text())
        hashed_text = re.sub("'<<(.*?)>>'", describe_file, expected["keys"][metadata["key"]])
        path.write_text(json.dumps(metadata | {"key": hashlib.sha256(hashed_text.encode()).hexdigest()[:20]}))

    return relocate
