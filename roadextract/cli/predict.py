"""`roadextract predict`."""

from inspect import signature
from pathlib import Path
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import LeanCommand, Report
from roadextract.cli.vectorize import format_network_summary
from roadextract.errors import RoadExtractError, keyword_to_option


@click.command(cls=LeanCommand)
@click.argument("scene", nargs=-1, required=True)
@options.output
@options.output_option("--probability", is_flag=True, help="Also write <stem>.probability.tif.")
@options.output_option("--preview", is_flag=True, help="Also write <stem>.preview.png, with the imagery.")
@options.overwrite
@options.inference
@options.graph
@options.reading
@options.scene
@options.area
@options.hardware
@options.hardware_option("--scheduler", metavar="ADDRESS", help="Scheduler of a Dask cluster to run on.")
def predict(scene: tuple[str, ...], output: Path, **settings: Any) -> Report:
    """Find the roads in aerial or satellite imagery.

    SCENE is a raster, the URL of a cloud-optimised GeoTIFF, or a directory or list of files as one mosaic.
    Writes the network to -o and <stem>.mask.tif next to it. Repeat the command to resume an interrupted run.

    With a --model of street-level photos, SCENE is one photo and -o a PNG of its classes.

    \b
    Examples:
      roadextract predict scene.tif -o roads.gpkg
      roadextract predict tiles --aoi district.gpkg --model accurate -o roads.gpkg
    """
    from roadextract.model.store import load_model

    if load_model(settings.get("model", "default")).card.photo_px:
        return _predict_photo(scene, output, settings)

    from roadextract.api.predict import predict

    network = predict(scene, output, **settings)
    device, files, summary = network.metadata["device"], network.files[::-1], network.summary()
    data = {"device": device, **summary, "files": files, "metadata": network.metadata}
    return Report(data, f"Device: {device}\n{format_network_summary(summary, files)}")


def _predict_photo(photos: tuple[str, ...], output: Path, settings: dict[str, Any]) -> Report:
    from roadextract.api.predict_photo import predict_photo

    if len(photos) > 1:
        raise RoadExtractError("Give one photo at a time: -o names one mask.")
    if unused := [
        keyword_to_option(key) for key in settings if key not in signature(predict_photo).parameters
    ]:
        raise RoadExtractError(
            f"{settings['model']} is a model of street-level photos, so leave out: {', '.join(unused)}."
        )
    classes = predict_photo(photos[0], output, **settings)
    return Report(classes.summary(), str(classes))
