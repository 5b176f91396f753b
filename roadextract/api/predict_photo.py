"""`predict_photo`: from a street-level photo to the class of each pixel."""

from pathlib import Path

from PIL import Image

from roadextract.errors import RoadExtractError, mark_public
from roadextract.io.output_names import get_raster_path
from roadextract.model.store import Model, load_model
from roadextract.outputs.staging import stage_outputs
from roadextract.photos.classes import overlay_classes
from roadextract.photos.reading import read_photo
from roadextract.photos.segmenter import PhotoClasses, Segmenter, write_class_mask


@mark_public
def predict_photo(
    photo: str | Path,
    output: str | Path | None = None,
    *,
    model: str | Path | Model,
    tta: str = "flip",
    device: str = "auto",
    float32: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
) -> PhotoClasses:
    """Find the class of each pixel of a street-level photo.

    Args:
        photo: An image file, such as a JPEG.
        output: A PNG for the mask. A colour overlay of the classes is written next to it, as
            `<stem>.overlay.png`. With None, nothing is written.
        model: A model directory or a training run that was trained on photos.
        tta: "flip" averages over the photo and its mirror image, and "none" does not.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        float32: Use float32 on CUDA, instead of float16.
        workers: The number of cores to use. The default is all of them.
        overwrite: Replace the outputs of an earlier run.

    Returns:
        The class numbers (`mask`), the classes' `names` and the `files` that were written.
    """
    model, rgb = load_model(model), read_photo(photo)
    inference_args = {"tta": tta, "device": device, "float32": float32, "workers": workers}
    segmenter = Segmenter(model, inference_args, many=False)
    if output is None:
        return PhotoClasses(segmenter(rgb), model.card.classes, segmenter.device, ())
    if Path(output).suffix.lower() != ".png":
        raise RoadExtractError(f"A model of photos writes a mask of classes, so -o must be a .png: {output}.")
    mask_file, overlay_file = Path(output), get_raster_path(Path(output), "overlay")
    with stage_outputs([overlay_file, mask_file], inputs=[photo], overwrite=overwrite) as stage:
        mask = segmenter(rgb)
        write_class_mask(mask, model, stage.get_staged_path(mask_file))
        Image.fromarray(overlay_classes(rgb, mask)).save(
            stage.get_staged_path(overlay_file), compress_level=1
        )
    return PhotoClasses(mask, model.card.classes, segmenter.device, (mask_file, overlay_file))
