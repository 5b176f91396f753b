"""`predict` with a model of street-level photos: each pixel's class, as a mask and as an overlay."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from roadextract import __version__
from roadextract.errors import RoadExtractError, keyword_to_option
from roadextract.inference.engines import make_engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.views import VIEWS
from roadextract.inference.windows import WindowGrid
from roadextract.model.store import Model
from roadextract.photos.classes import COLOURS
from roadextract.photos.reading import resize_photo
from roadextract.runtime.devices import choose_device
from roadextract.runtime.parallel import count_cpus

_SUPPORTED_OPTIONS = ("tta", "device", "engine", "float32", "workers")


class Segmenter:
    """Loads a model once, and segments any number of photos."""

    def __init__(self, model: Model, options: dict[str, Any], *, many: bool) -> None:
        """GPU start-up is slower than one photo on a CPU, so `auto` selects a GPU only if `many`."""
        if not model.card.photo_px:
            raise RoadExtractError(f"{model.name} is an aerial road model, and cannot segment a photo.")
        for key, value in options.items():
            unset = value is None or value is False or value in ((), getattr(InferenceOptions, key, None))
            if key not in _SUPPORTED_OPTIONS and not unset:
                raise RoadExtractError(
                    f"{model.name} is a model of street-level photos, so leave out: {keyword_to_option(key)}."
                )
        inference = InferenceOptions(**{key: options[key] for key in _SUPPORTED_OPTIONS if key in options})
        if inference.tta not in ("auto", "none", "flip"):  # For a photo, `auto` is `flip`.
            raise RoadExtractError(f"--tta must be none or flip for a photo, not {inference.tta}.")
        self.device = choose_device(inference.device, prefer_gpu=many)
        self._engine = make_engine(model, self.device, inference, inference.workers or count_cpus())
        self._views, self._side_px = VIEWS[inference.tta], model.card.photo_px

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return class indices at the photo's size. The network processes it as a single window."""
        resized = resize_photo(rgb, self._side_px)
        height, width = resized.shape[:2]
        window = WindowGrid(height, width, max(height, width), 0).pad_window(resized)
        planes = self._engine(window[None], self._views)[0, :, :height, :width]
        if np.isnan(planes.max()):
            raise RoadExtractError("The model's prediction contains NaN: its weights are invalid.")
        # Resize one class at a time: all classes at a phone's resolution would take gigabytes.
        classes, best = np.zeros(rgb.shape[:2], np.uint8), np.zeros(rgb.shape[:2], np.float32)
        for index, plane in enumerate(planes):
            probability = cv2.resize(np.ascontiguousarray(plane), rgb.shape[1::-1])
            classes[probability > best] = index
            np.maximum(best, probability, out=best)
        return classes


@dataclass(frozen=True)
class PhotoClasses:
    mask: NDArray[np.uint8]
    """Each pixel's index in `names`, after the photo's EXIF orientation is applied."""
    names: list[str]
    device: str
    files: tuple[Path, ...]

    def summary(self) -> dict[str, Any]:
        ratios = np.bincount(self.mask.ravel(), minlength=len(self.names)) / self.mask.size
        classes = [
            {"value": n, "name": name, "colour": f"#{COLOURS[n].tobytes().hex()}", "share": float(ratios[n])}
            for n, name in enumerate(self.names)
        ]
        return {"device": self.device, "classes": classes, "files": self.files}

    def __str__(self) -> str:
        rows = [row for row in self.summary()["classes"] if row["share"]]
        legend = ["{value:3} {colour} {share:6.1%} {name}".format(**row) for row in rows]
        return "\n".join([*legend, *[f"Wrote {', '.join(map(str, self.files))}"] * bool(self.files)])


def write_class_mask(mask: NDArray[np.uint8], model: Model, path: Path) -> None:
    """Write `mask` as a paletted PNG, whose pixel values are class indices."""
    image, text = Image.fromarray(mask), PngInfo()
    image.putpalette(COLOURS.tobytes())
    text.add_text("version", __version__)
    text.add_text("model", model.name)
    text.add_text("classes", ", ".join(model.card.classes))
    image.save(path, pnginfo=text)
