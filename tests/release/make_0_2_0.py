"""Build 0.2.0.tar.xz: what commit d0d9c1e stored, and the programs in its manual.

That commit is the second release, although it reports its version as 0.1.0. The script runs only against it:

    git archive d0d9c1e | tar x -C SOURCE
    PYTHONPATH=SOURCE python tests/release/make_0_2_0.py EMPTY_DIRECTORY
"""

import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from inspect import signature
from pathlib import Path
from unittest.mock import patch

import archiving
import geopandas
import torch

import roadextract
from roadextract.inference.blend import Blend
from roadextract.training.loop import Loop

os.chdir(sys.argv[1])
torch.set_num_threads(1)
archiving.draw_inputs()
archiving.train_sparse_model("freeze_batch_norm = false\nstart_share = 0\ntest_share = 0\n")
for suffix in ("gpkg", "geojson", "fgb", "parquet", "shp"):
    Path(suffix).mkdir()
    output = f"{suffix}/roads.{suffix}"
    network = roadextract.predict("town.tif", output, model="model", probability=suffix == "gpkg")

geopandas.read_file("map.gpkg")[1:].to_file("old_map.gpkg")
comparison = roadextract.compare("gpkg/roads.gpkg", "map.gpkg", "diff.gpkg")
roadextract.compare("gpkg/roads.gpkg", "old_map.gpkg", "reviewed.gpkg")
with closing(sqlite3.connect("reviewed.gpkg")) as database, database:
    for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):  # The R-tree triggers name these.
        database.create_function(name, 1, lambda geometry: None)
    database.execute("UPDATE new SET status = CASE rank WHEN 1 THEN 'accept' ELSE 'reject' END")
updated = roadextract.update("old_map.gpkg", "reviewed.gpkg", "updated.gpkg")

with (
    patch("roadextract.inference.resuming.fingerprint", archiving.record_fingerprint),
    archiving.interrupt_after(Blend, "keep", 1),
):
    roadextract.predict("town.tif", "stopped.gpkg", model="model", window_px=64, overlap_px=40)
Path("short.toml").write_text(archiving.SHORT_RECIPE)
with patch("roadextract.training.job.fingerprint", archiving.record_fingerprint):
    with archiving.interrupt_after(Loop, "_validate", 2):
        roadextract.train("data", "run", recipe="short.toml", gsd_m=1.0)
    finished = roadextract.train("data", "finished", recipe="short.toml", gsd_m=1.0)
for image in (*Path("run").glob("*.png"), *Path("finished").glob("*.png")):  # They do not compress.
    image.unlink()

shutil.copytree(archiving.RELEASE_DIRECTORY / "examples", "examples", ignore=lambda *_: ["__pycache__"])
functions = [name for name in roadextract.__all__ if name.islower() or name == "VectorSource"]
expected = {
    "network": network.summary(),
    "comparison": comparison.summary(),
    "updated": updated.summary(),
    "finished": {key: getattr(finished, key) for key in ("steps", "kept_step", "iou_after", "threshold")},
    "keywords": {name: list(signature(getattr(roadextract, name)).parameters) for name in functions},
    "programs": re.findall(r"```python\n(.*?)```", archiving.read_manual(), re.DOTALL),
    "commands": re.findall(r"^(?:roadextract|python examples/).*?(?=  |$)", archiving.read_manual(), re.M),
}
archiving.write_archive("0.2.0", expected)
