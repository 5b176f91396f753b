import pytest

from roadextract.io.atomic import write_atomically


def test_interrupted_write_keeps_existing_file(tmp_path):
    path = tmp_path / "card.json"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"ne")
        raise KeyboardInterrupt
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"card.json": b"old"}
    with write_atomically(path) as file:
        file.write(b"new")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"card.json": b"new"}
