"""Build 0.1.0.tar.xz: a model, stopped runs and outputs as release 0.1.0 stored them, from a drawn town.

It documents the archive's origin, and runs only against that release:

    PYTHONPATH=SOURCE_OF_0.1.0 python tests/release/make_0_1_0.py EMPTY_DIRECTORY
"""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import archiving
import torch
from roadextract.pipeline.blend import Blend

import roadextract
from roadextract.training.loop import Loop

os.chdir(sys.argv[1])
torch.set_num_threads(1)
archiving.draw_inputs()
archiving.train_sparse_model()
for suffix in ("gpkg", "geojson", "fgb", "parquet", "shp"):
    Path(suffix).mkdir()
    output = f"{suffix}/roads.{suffix}"
    network = roadextract.predict("town.tif", output, model="model", probability=suffix == "gpkg")
comparison = roadextract.compare("gpkg/roads.gpkg", "map.gpkg", "diff.gpkg")
with (
    patch("roadextract.pipeline.predictor.fingerprint", archiving.record_fingerprint),
    archiving.interrupt_after(Blend, "keep", 1),
):
    roadextract.predict("town.tif", "stopped.gpkg", model="model", window_px=64, overlap_px=40)
Path("short.toml").write_text(archiving.SHORT_RECIPE)
with (
    patch("roadextract.training.run.fingerprint", archiving.record_fingerprint),
    archiving.interrupt_after(Loop, "_validate", 2),
):
    roadextract.train("data", "run", recipe="short.toml", gsd_m=1.0)
archiving.write_archive("0.1.0", {"network": network.summary(), "comparison": comparison.summary()})
