"""Selection of the red, green and blue bands, from `--bands` or from the file's metadata."""

import re
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.io.names import is_local_file, redact_name

# The first matching pattern determines a band's colour, so "red edge" is not parsed as red.
_COLOUR_NAMES = {
    "invisible": r"infra ?red|red ?edge|\b(v?nir|swir|ir|lwir|thermal)\d?\b|^(n|re)$",
    "other": r"coastal|deep blue|ultra ?blue|yellow|\bgreen i\b",
    "red": r"\bred\b|^r$",
    "green": r"\bgreen\b|^g$",
    "blue": r"\bblue\b|^b$",
}
_INVISIBLE_TAGS = {"rededge", "nir", "swir", "mwir", "lwir", "tir", "other_ir"}
_WAVELENGTHS_UM = {"blue": (0.455, 0.51), "green": (0.52, 0.58), "red": (0.62, 0.69)}
# Band order of Maxar's multispectral products, by band count. Other products list it in `bandId`, as BGRN.
_MAXAR_ORDERS = {4: "BGRN", 8: "CBGYREN2"}


@dataclass(frozen=True)
class Bands:
    """The selected bands of a file, and the reason for the selection."""

    indexes: tuple[int, ...]
    """1-based indexes of red, green and blue, or of a single band."""
    reason: str
    guessed: bool = False
    paletted: bool = False
    alpha: int | None = None


def choose_bands(dataset: DatasetReader, requested: tuple[int, ...] | None) -> Bands:
    """Select the bands that `requested` or the file's metadata specify. The pixels are never inspected."""
    bands = _select_bands(dataset, requested)
    tags = list(dataset.colorinterp)
    if len(bands.indexes) == 1 and tags[bands.indexes[0] - 1] == ColorInterp.palette:
        bands = replace(bands, reason="colour table", paletted=True)
    if ColorInterp.alpha in tags and (alpha := tags.index(ColorInterp.alpha) + 1) not in bands.indexes:
        bands = replace(bands, alpha=alpha)
    return bands


def _select_bands(dataset: DatasetReader, requested: tuple[int, ...] | None) -> Bands:
    name = redact_name(dataset.name)
    if requested is not None:
        if len(requested) not in (1, 3) or not all(
            isinstance(band, Integral) and 1 <= band <= dataset.count for band in requested
        ):
            raise RoadExtractError(
                f"--bands takes one band or three, from 1 to {dataset.count} for {name}, not {requested}."
            )
        return Bands(tuple(requested), "--bands")
    # Colour interpretation ranks last, because GDAL writes red, green, blue for any 8-bit bands by default.
    named = [_parse_colour_name(text or "") for text in dataset.descriptions]
    reason = "band names"
    if not any(named):
        named, reason = _read_vendor_colours(dataset), "vendor metadata"
    tagged = ["invisible" if tag.name in _INVISIBLE_TAGS else tag.name for tag in dataset.colorinterp]
    # The colour of a sensor's band identifier, such as B02 or SR_B4, depends on the sensor.
    has_band_ids = any(re.search(r"(?<![^\W_])B\d", text or "") for text in dataset.descriptions[:3])
    if has_band_ids and tagged[:3] == ["red", "green", "blue"]:
        tagged[:3] = "", "", ""
    colours = [colour or ("" if tag in named else tag) for colour, tag in zip(named, tagged, strict=True)]
    reason = reason if "red" in named else "colour tags"
    if {"red", "green"} <= set(colours):
        red, green = colours.index("red") + 1, colours.index("green") + 1
        if "blue" in colours:
            return Bands((red, green, colours.index("blue") + 1), reason)
        return Bands((red, green, green), f"{reason}; green replaces the missing blue", guessed=True)
    count = dataset.count - colours.count("alpha")
    if count > 1 and "NETCDF_DIM_time" in dataset.tags(1):
        raise RoadExtractError(f"The {count} bands of {name} are time steps. Select one with --bands.")
    if count <= 2:
        return Bands((1,), "one band", guessed=count == 2)
    if any(named) or has_band_ids:
        raise RoadExtractError(
            f"The bands of {name} are named {', '.join(text or '(none)' for text in dataset.descriptions)}. "
            "Select red, green and blue with --bands."
        )
    if count == 3:
        return Bands((1, 2, 3), "untagged; usually red, green, blue", guessed=True)
    raise RoadExtractError(
        f"{name} does not declare the order of its {count} bands. Give red, green and blue with --bands "
        "(1,2,3 for most aerial imagery and Pleiades; 3,2,1 for most other 4-band satellite imagery; "
        "5,3,2 for 8-band WorldView)."
    )


def _read_vendor_colours(dataset: DatasetReader) -> list[str | None]:
    """Return each band's colour from Maxar's or Airbus's product metadata, or from its wavelength."""
    metadata = {key.rpartition(".")[2].lower(): value for key, value in dataset.tags(ns="IMD").items()}
    # The tiles of a Maxar order share one .IMD, which GDAL finds only for a file of the same stem.
    imd_path = Path(re.sub(r"(_R\d+C\d+)|\.\w+$", "", dataset.name) + ".IMD")
    if is_local_file(imd_path) and (match := re.search(rb"bandId = (.*);", imd_path.read_bytes())):
        metadata["bandid"] = match[1].decode("latin-1")
    order = metadata.get("bandid", "").strip('"')
    if order in ("Multi", "MS1"):
        order = _MAXAR_ORDERS.get(dataset.count, "")
    elif metadata.get("red_channel") in ("B2", "R"):  # DIMAP stores the bands in their display order.
        order = "RGBN"[: dataset.count]
    if len(order) == dataset.count and {"R", "G"} <= set(order):
        return [_parse_colour_name(letter) or "other" for letter in order]
    wavelengths_um = [
        float(dataset.tags(index, "IMAGERY").get("CENTRAL_WAVELENGTH_UM", 0)) for index in dataset.indexes
    ]
    return [
        next((colour for colour, (low, high) in _WAVELENGTHS_UM.items() if low <= wavelength <= high), None)
        for wavelength in wavelengths_um
    ]


def _parse_colour_name(text: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", text).strip().lower()
    return next((colour for colour, pattern in _COLOUR_NAMES.items() if re.search(pattern, words)), None)
