"""Steps shared by the scripts that build a release's archive. They run against that release's source."""

import hashlib
import json
import os
import re
import shutil
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import geopandas
import rasterio
from PIL import Image
from rasterio.features import rasterize
from shapely import buffer

import roadextract
from examples.draw_town import CRS, draw_town
from roadextract.cli import main
from roadextract.model.export import Exporter
from roadextract.training.recipe import Recipe

RELEASE_DIRECTORY = Path(roadextract.__file__).parents[1]
NONZERO_CHANNELS = 8
SHORT_RECIPE = 'init = "model"\nbatch = 2\ncrop_px = 64\nvalidate_every = 2\nsteps = 6\n'
hashed_texts = {}


def record_fingerprint(files, *settings):
    """Record the text that the release hashes, with <<NAME>> for each file's path, size and times."""
    text = repr([settings, *(f"<<{os.path.relpath(file)}>>" for file in files)])
    key = type("Key", (str,), {"unverified": ()})(hashlib.sha256(text.encode()).hexdigest()[:20])
    hashed_texts[key] = text
    return key


@contextmanager
def interrupt_after(owner, method_name, call_count):
    """Stop the block with KeyboardInterrupt once the method has been called `call_count` times."""
    method, remaining = getattr(owner, method_name), iter(range(call_count))

    def call_or_interrupt(*args):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        method(*args)

    with suppress(KeyboardInterrupt), patch.object(owner, method_name, call_or_interrupt):
        yield


def draw_inputs():
    for seed in range(3):
        image, transform, streets = draw_town(200, seed)
        mask = rasterize(buffer(streets, 3.5), image.shape[:2], transform=transform, dtype="uint8") * 255
        for name, pixels in ((f"data/images/{seed}.jpg", image), (f"data/masks/{seed}.png", mask)):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[::2, ::2]).save(name)
    image, transform, streets = draw_town(300, 3)
    grid = {"crs": CRS, "transform": transform @ transform.scale(2), "width": 300, "height": 300}
    with rasterio.open("town.tif", "w", count=3, dtype="uint8", compress="jpeg", **grid) as file:
        file.write(image[::2, ::2].transpose(2, 0, 1))
    geopandas.GeoDataFrame(geometry=streets[1:], crs=CRS).to_file("map.gpkg")


def train_sparse_model(extra_settings=""):
    """Train `model/` from a few channels of each layer. The others stay zero, so the files compress well."""
    default = roadextract.load_model()
    network = default.to_torch()
    weights = network.state_dict()
    for name, tensor in weights.items():
        is_head = name.startswith("decoder.") and name.count(".") == 2
        if tensor.ndim and len(tensor) > NONZERO_CHANNELS and not is_head:
            tensor[NONZERO_CHANNELS:] = name.endswith("running_var")
        if tensor.ndim > 1:
            tensor[:, NONZERO_CHANNELS:] = 0
    Exporter(network, default.folder / "model.onnx").write(weights, default.card, Path("narrow"))
    Path("long.toml").write_text(
        f'init = "narrow"\nbatch = 4\ncrop_px = 96\nlearning_rate = 0.01\nsteps = 200\n{extra_settings}'
    )
    roadextract.train("data", "first", recipe="long.toml", gsd_m=1.0)
    shutil.move("first/model", "model")
    shutil.rmtree("narrow"), shutil.rmtree("first"), Path("long.toml").unlink()


def read_manual():
    pages = [RELEASE_DIRECTORY / "README.md", *sorted(RELEASE_DIRECTORY.glob("docs/*.md"))]
    return "\n".join(page.read_text() for page in pages)


def list_documented_names():
    manual, schema = read_manual(), Recipe.model_json_schema()
    options = {
        name: [option for parameter in command.params for option in parameter.opts if option[0] == "-"]
        for name, command in main.commands.items()
    }
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    return {
        "options": options,
        "python": roadextract.__all__,
        "recipe_keys": sorted(key for key in keys if re.search(rf"\b{key}\b", manual)),
    }


def write_archive(version, expected):
    """Pack the working directory, with the release's recipes and with `expected` as facts.json."""
    shutil.copytree(RELEASE_DIRECTORY / "models/recipes", "recipes")
    expected |= {"keys": hashed_texts, **list_documented_names()}
    Path("facts.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(Path(__file__).resolve().with_name(f"{version}.tar.xz"), "w:xz", preset=9) as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda member: member.replace(uname="", gname="", deep=False))
