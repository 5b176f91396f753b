"""The Processing algorithms. Each one's docstring is the help that its dialog shows."""

from __future__ import annotations

from typing import Any

from .command import Command
from .compat import LINES, POLYGONS
from .destinations import OutputDirectory, OutputGeoPackage
from .parameters import (
    Boolean,
    Choice,
    Directory,
    Extent,
    ExtraOptions,
    IncludedModel,
    Number,
    Parameter,
    Raster,
    Review,
    Vector,
)

IMAGERY = Raster("INPUT", "Imagery")
EXTENT = Extent("EXTENT", "Extent (for a service, the map canvas if empty)", "--bounds --bbox")
EXCLUDE = Vector("EXCLUDE", "Areas to exclude", "--exclude", True, kinds=(POLYGONS,), optional=True)
THRESHOLD = Number("THRESHOLD", "Threshold (0 to 1)", "--threshold", True, maximum=1)
MAX_GAP = Number("MAX_GAP", "Longest gap to bridge (m)", "--max-gap", True)
BANDS = Parameter("BANDS", "Red, green and blue bands (such as 3,2,1)", "--bands", True)
NODATA = Parameter("NODATA", "NoData value", "--nodata", True)
GSD = Number("GSD", "Pixel size of a non-georeferenced image (m)", "--gsd", True)
RESOLUTION = Number("RESOLUTION", "Model resolution (m)", "--resolution", True)
DEVICE = Choice("DEVICE", "Device", "--device", True, values=("auto", "cpu", "cuda", "mps"))
# On by default, as Processing overwrites outputs. The program still protects edited or untracked files.
OVERWRITE = Boolean("OVERWRITE", "Replace earlier results", "--overwrite", True, default=True)
EXTRA = ExtraOptions("EXTRA", "More command-line options", advanced=True)

MODELS = ("default", "accurate")
NETWORK_LAYERS = ("nodes", "roads", "coverage")
NETWORK_STATISTICS = (("length_km", "Length of road (km)"), ("bridged_km", "Length of bridged gaps (km)"))


class Extract(Command):
    """Finds the roads in aerial or satellite imagery, as a routable network and a mask.

    The imagery should be about 1 m a pixel or finer: a file, a virtual raster of many files, or an XYZ, WMS
    or WMTS layer. Each service has its own terms, and some forbid this use.

    The accurate model finds more roads, and takes longer. A directory from Fine-tune overrides it.

    For a large scene, save to a file: a cancelled run then resumes where it stopped.
    """

    key, title, command = "extract", "Extract roads", "predict"
    inputs = (
        IMAGERY,
        EXTENT,
        Vector("AOI", "Only inside these areas", "--aoi", kinds=(POLYGONS,), optional=True),
        IncludedModel("INCLUDED_MODEL", "Model", "--model", values=MODELS),
        Directory("MODEL", "Or a model directory", "--model"),
        EXCLUDE,
        THRESHOLD,
        MAX_GAP,
        BANDS,
        NODATA,
        GSD,
        RESOLUTION,
        # Saved models and scripts store an enum by index, so a new default changes only the old one's index.
        Choice("TTA", "Test-time augmentation", "--tta", True, values=("auto", "none", "d4", "full", "flip")),
        Boolean("WITH_PROBABILITY", "Also write the probability", "--probability", True),
        DEVICE,
        OVERWRITE,
        EXTRA,
    )
    destination = OutputGeoPackage("Road network", NETWORK_LAYERS, ("mask", "probability"))
    statistics = NETWORK_STATISTICS


class Vectorize(Command):
    """Turns a road mask or probability raster, from any model, into a routable network.

    The raster may hold 0 and 1, 0 and 255, a palette or probabilities. For a map of several classes, give
    the values that mean road.
    """

    key, title, command = "vectorize", "Vectorise mask", "vectorize"
    inputs = (
        Raster("INPUT", "Mask or probability"),
        Parameter("ROAD_VALUES", "Road values (such as 3,4)", "--road-value"),
        Parameter("SCALE", "Value that means a probability of 1 (such as 100)", "--scale", True),
        Parameter("BAND", "Band that holds the roads", "--band", True),
        NODATA,
        THRESHOLD,
        MAX_GAP,
        GSD,
        OVERWRITE,
        EXTRA,
    )
    destination = OutputGeoPackage("Road network", NETWORK_LAYERS)
    statistics = NETWORK_STATISTICS


class Compare(Command):
    """Finds the roads that a map lacks, and those that the imagery does not show.

    <b>new</b>: in the imagery, not in the map.

    <b>missing</b>: mapped, not detected.

    <b>inferred</b>: in the map, and only bridged in the imagery.

    <b>matched</b>: in both.

    <b>unsure</b>: between two runs, roads in only one of them, with no clear change in the imagery.

    <b>mapped</b>: each line of the map, with the fraction of it that was detected.

    The map may be any line layer in any CRS, or the roads of an earlier run. To bring new roads into it,
    set their status to accept, and run Update map.
    """

    key, title, command = "compare", "Compare with map", "compare"
    inputs = (
        Vector("INPUT", "Extracted roads", "--roads", kinds=(LINES,), positional=True),
        Vector("MAP", "Map", "--map", kinds=(LINES,), positional=True),
        Number("TOLERANCE", "Tolerance (m)", "--tolerance"),
        Number("MIN_LENGTH", "Shortest difference to report (m)", "--min-length", True),
        Number("MAX_OFFSET", "Largest shift between map and imagery to correct (m)", "--max-offset", True),
        Parameter("MAP_BRIDGES", "SQL for the map's bridges and tunnels", "--map-bridges", True),
        OVERWRITE,
        EXTRA,
    )
    destination = OutputGeoPackage(
        "Differences", ("new", "missing", "inferred", "matched", "unsure", "mapped")
    )
    statistics = (
        ("new_km", "New (km)"),
        ("missing_km", "Mapped, not detected (km)"),
        ("inferred_km", "Inferred (km)"),
        ("matched_km", "Matched (km)"),
        ("offset_m", "Shift between map and imagery (m)"),
    )


class Update(Command):
    """Writes a copy of the map with the accepted new roads joined in, so that it routes.

    First run Compare with map. In the attribute table of its layer <b>new</b>, set the status of each real
    road to accept, and save the edits.

    The field <b>change</b> says whether each line is unchanged, cut at a new junction, or added.
    """

    key, title, command = "update", "Update map", "update"
    inputs = (
        Vector("MAP", "Map that was compared", "--map", kinds=(LINES,), positional=True, filtered=False),
        Review("REVIEW", "Reviewed new roads"),
        Parameter("ACCEPT", "Also accept (SQL, such as rank <= 20)", "--accept"),
        OVERWRITE,
        EXTRA,
    )
    destination = OutputGeoPackage("Updated map", ("updated",))
    statistics = (("added", "Roads added"), ("added_km", "Added (km)"), ("cut", "Lines of the map cut"))


class FineTune(Command):
    """Fits the model to your region, from roads that you have drawn or taken from a map.

    It learns most from areas in which every road is drawn. Some kilometres of road are a start.

    Afterwards, check in crops.png that the labels align with the imagery, and choose the output directory
    as the model in Extract roads. Save to a permanent directory: QGIS deletes temporary ones.
    """

    key, title, command = "finetune", "Fine-tune", "train"
    inputs = (
        IMAGERY,
        Vector("LABELS", "Roads", "--labels", kinds=(LINES, POLYGONS)),
        Vector("AOI", "Areas in which every road is drawn", "--aoi", kinds=(POLYGONS,), optional=True),
        EXTENT,
        Number("MINUTES", "Minutes", "--minutes", default=5),
        Directory("MODEL", "Model to start from", "--init", True),
        EXCLUDE,
        BANDS,
        NODATA,
        RESOLUTION,
        DEVICE,
        Boolean("OVERWRITE", "Replace another run in the directory", "--overwrite", True),
        EXTRA,
    )
    destination = OutputDirectory("Model directory")
    statistics = tuple(
        (f"{key}_{stage}", f"{label}, {stage}")
        for key, label in (
            ("centreline_f1", "Centreline F1 on the test split"),
            ("apls", "APLS on the test split"),
            ("iou", "IoU on the validation split (used to select the weights)"),
        )
        for stage in ("before", "after")
    )

    def extract_statistics(self, report: dict[str, Any], feedback: Any) -> dict[str, Any]:
        if report["unseen"] == {}:
            feedback.pushWarning("Too few roads are labelled for an unbiased score on a test split.")
        scores = (report["unseen"] or {}).items()
        return {**report, **{f"{key}_{stage}": row[key] for stage, row in scores for key in row}}


ALGORITHMS = (Extract, Vectorize, Compare, Update, FineTune)
