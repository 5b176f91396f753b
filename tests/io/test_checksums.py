"""Checksums that distinguish generated, unmodified files from the user's."""

import zipfile

import pytest
from PIL import Image

from roadextract.errors import RoadExtractError
from roadextract.io import checksums
from roadextract.io.checksums import PLACEHOLDER, Manifest, embed_checksum, is_unmodified


def check_file(path):
    with path.open("rb") as file:
        return is_unmodified(file)


def test_embedded_checksum_keeps_file_valid_and_detects_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK_BYTES", 16)  # The checksum then straddles two blocks.
    Image.new("L", (40, 30), 7).save(tmp_path / "a.png")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "b")
    (tmp_path / "a.osm").write_text("<osm/>\n")
    assert [check_file(path) for path in tmp_path.iterdir()] == [None] * 3
    (tmp_path / "a.tif").write_text(f"header {PLACEHOLDER}</Item> pixels")
    for path in tmp_path.iterdir():
        embed_checksum(path)
        assert check_file(path)
    Image.open(tmp_path / "a.png").verify()
    assert zipfile.ZipFile(tmp_path / "a.zip").read("a") == b"b"
    for path in tmp_path.iterdir():
        path.write_bytes(b"x" + path.read_bytes()[1:])
        assert check_file(path) is False


def test_manifest_replaces_and_removes_only_unmodified_files(tmp_path):
    manifest = Manifest(tmp_path)
    for name in ("model/card.json", "errors/a.png", "errors/b.png"):
        with manifest.write_file(tmp_path / name) as file:
            file.write(b"generated")
    user_files = [tmp_path / "errors" / "b.png", tmp_path / "errors" / "notes.txt"]
    for path in user_files:
        path.write_text("edited")
        with pytest.raises(RoadExtractError, match=path.name), manifest.write_file(path):
            pass
    Manifest(tmp_path).remove_files(tmp_path / "model/card.json", tmp_path / "errors")
    assert sorted(tmp_path.glob("*/*")) == user_files
