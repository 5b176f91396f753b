"""No command leaks a secret from an input's name to a message or a file."""

import logging
import traceback
from urllib.parse import quote

import geopandas
import numpy as np
import pytest
from click.testing import CliRunner

import roadextract
from roadextract.cli import main
from roadextract.io.names import find_by_path_hashes, hash_path_components, make_stored_name
from roadextract.redaction import redact_name, redact_text
from tests.file_server import serve_directory
from tests.runs import TINY
from tests.scenes import CRS, save_town, town
from tests.support import run_command


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("https://h.org/a.tif?sig=K3Y", "https://h.org/a.tif"),
        ("https://me:K3Y@h.org:81/a.tif#K3Y", "https://h.org:81/a.tif"),
        ("https://me:K3Y/?#@K3Y@h.org/a.tif", "https://h.org/a.tif"),
        ("https://K3Y@h.org/v1/K3Y/a.tif;session=K3Y", "https://h.org/.../a.tif"),
        ("https://h.org/K3Y/{z}/{x}/{y}.png", "https://h.org/..."),
        ("https://h.org/share/K3Y", "https://h.org/..."),
        ("https:/h.org/a.tif?K3Y", "https:/h.org/a.tif"),
        ("s3://id:K3Y@bucket/2024/a.tif", "s3://bucket/2024/a.tif"),
        ("/vsizip//vsicurl/https://h.org/a.zip?K3Y/b.shp", "/vsizip//vsicurl/https://h.org/a.zip"),
        ("/vsicurl?header.Key=K3Y&url=https%3A%2F%2Fh.org%2Fa.tif%3FK3Y", "/vsicurl/https://h.org/a.tif"),
        ("WMTS:https://h.org/wmts?key=K3Y,layer=x", "WMTS:https://h.org/..."),
        ("postgresql://me:K3Y@h.org/gis?password=K3Y", "postgresql://h.org/gis"),
        ("PG:dbname=gis password='a K3Y'", "PG:..."),
        ("OCI:me/K3Y@gis", "OCI:..."),
        ("/data/key=1/who?.tif", "/data/key=1/who?.tif"),
        (r"C:\maps\a@b.gpkg", r"C:\maps\a@b.gpkg"),
    ],
)
def test_redact_name_removes_secrets_and_keeps_host_and_file_name(name, expected):
    assert redact_name(name) == redact_name(expected) == expected
    assert redact_text(f"Cannot open `{name}'.").startswith(f"Cannot open `{expected}")
    assert "K3Y" not in redact_text(f"Cannot open `{name}'.")


def test_redact_text_strips_query_from_bare_file_name():
    assert redact_text("a.tif?sig=K3Y: Is the disk full?") == "a.tif: Is the disk full?"


def test_stored_name_omits_directories_and_resolves_by_path_hashes(tmp_path):
    (path := tmp_path / "client" / "a.tif").parent.mkdir()
    path.touch()
    assert (
        make_stored_name(path)
        == make_stored_name(r"C:\client\a.tif")
        == make_stored_name(path.as_uri())
        == "a.tif"
    )
    assert find_by_path_hashes("a.tif", hash_path_components(path), tmp_path) == [path.resolve()]


NAME_TEMPLATES = [
    "http://{host}/{file}?signature={secret}",
    "http://me:{secret}@{host}/{file}",
    "http://{host}/v1/{secret}/{file}",
    "/vsicurl/http://{host}/{file}?token={secret}&pad=" + "x" * 1100,
    "/vsicurl?url=" + quote("http://{host}/{file}?key={secret}", "{}"),
    "http://{host}/{file}?data=way [highway]; out geom; {secret}",
    "{root}/{secret}/{file}",
]
COMMANDS = [
    "predict {town.tif} --aoi area.geojson --model MODEL -o OUT/r.gpkg --preview",
    "predict town.tif --aoi {area.geojson} --model MODEL -o OUT/r.shp",
    "predict town.tif --exclude {area.geojson} --model MODEL -o OUT/r.gpkg",
    "info {town.tif}",
    "info town.tif --aoi {area.geojson}",
    "vectorize {roads.mask.tif} -o OUT/r.geojson",
    "compare {roads.gpkg} map.geojson -o OUT/d.gpkg",
    "compare roads.gpkg {map.geojson} -o OUT/d.fgb",
    "evaluate --truth {map.geojson} --proposal roads.gpkg",
    "evaluate --truth map.geojson --proposal {roads.gpkg}",
    "evaluate --truth {roads.mask.tif} --proposal roads.mask.tif --errors OUT",
    "evaluate --truth roads.mask.tif --proposal {roads.mask.tif} --errors OUT",
    "update {map.geojson} diff.gpkg --accept rank>0 -o OUT/u.gpkg",
    "train town.tif --labels {map.geojson} --recipe tiny.toml --steps 1 -o OUT/run",
    "train {town.tif} --labels map.geojson --recipe tiny.toml --steps 1 -o OUT/run",
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, stub_model):
    """A directory with an input of each kind and a truncated copy of it, and the host that serves it."""
    root = tmp_path_factory.mktemp("inputs")
    run_command("predict", save_town(root / "town.tif"), "--model", stub_model, "-o", root / "roads.gpkg")
    streets = geopandas.GeoSeries(town(400, 0)[2], crs=CRS)
    streets[1:].to_file(root / "map.geojson")
    run_command("compare", root / "roads.gpkg", root / "map.geojson", "-o", root / "diff.gpkg")
    streets[:2].buffer(40).to_file(root / "area.geojson")
    for file in list(root.iterdir()):
        (root / f"cut-{file.name}").write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    (root / "tiny.toml").write_text(TINY)
    with serve_directory(root) as host:
        yield root, host


@pytest.mark.parametrize(("seed", "command"), list(enumerate(COMMANDS)))
def test_no_command_shows_or_stores_a_secret(
    inputs, stub_model, tmp_path, monkeypatch, capfd, recwarn, seed, command
):
    (root, host), rng = inputs, np.random.default_rng(seed)
    monkeypatch.chdir(root)
    monkeypatch.setattr("roadextract.io.raster.FIRST_RETRY_S", 0.001)
    for state in ("", "cut-", "absent-"):
        secret, out = f"k{rng.integers(1 << 60):x}", tmp_path / f"out{state}"
        out.mkdir()
        (tmp_path / secret).symlink_to(root)
        template = NAME_TEMPLATES[rng.integers(len(NAME_TEMPLATES))]
        args = [
            template.format(host=host, root=tmp_path, secret=secret, file=state + arg[1:-1])
            if arg.startswith("{")
            else arg.replace("MODEL", str(stub_model)).replace("OUT", str(out))
            for arg in command.split()
        ]
        result = CliRunner().invoke(main, [*args, "-v"], catch_exceptions=False)
        assert result.exit_code == 0 or state or " " in template, result.output
        if not template.startswith("{root}"):  # Local directories may be logged, but not stored.
            assert secret not in str([result.output, capfd.readouterr(), *map(str, recwarn)])
        for file in out.rglob("*"):
            assert secret not in file.name
            assert file.is_dir() or secret.encode() not in file.read_bytes(), file


def test_traceback_and_rasterio_log_contain_no_secret(inputs, caplog):
    secret = "k" + "3" * 9
    with caplog.at_level(logging.DEBUG, "rasterio"), pytest.raises(roadextract.RoadExtractError) as caught:
        roadextract.vectorize(f"/vsicurl/http://{inputs[1]}/cut-roads.mask.tif?sig={secret}/{secret}")
    assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_usage_error_redacts_secret(inputs):
    result = CliRunner().invoke(main, ["vectorize", "a.tif", f"http://{inputs[1]}/b.tif?K3Y", "-o", "r.gpkg"])
    assert "b.tif)" in result.output
