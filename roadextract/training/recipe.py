"""A recipe: all hyperparameters of a training run, as a TOML file."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from roadextract.errors import RoadExtractError
from roadextract.io.names import redact_name
from roadextract.model.store import BUNDLED_DIRECTORY
from roadextract.nets.registry import check_architecture

Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(gt=0)]
MaskValue = Annotated[int, Field(ge=0, lt=2**16)]
LENGTH_KEYS = {"minutes", "steps", "epochs"}
"""Setting one of these keys clears the inherited values of all of them."""
_URL = re.compile(r"(?P<scheme>\w://)(?:[^\s/]*@)?(?P<path>[^\s?]*)(?:\?\S*?(?=[.,:;)\]>'\"]*(?:\s|$)))?")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                (suggestion,) = difflib.get_close_matches(key, list(cls.model_fields), 1, 0)
                raise ValueError(f"unknown key '{key}'; did you mean '{suggestion}'?")
        return table


class DataSource(_Table):
    """One of several data sources, each a subdirectory of DATA."""

    folder: str
    """Directory of the source, relative to DATA."""
    weight: Positive = 1
    """Sampling weight, relative to the other sources."""
    gsd_m: Positive | None = None
    """Pixel size of its images without georeferencing, in metres."""
    redraw: bool = False
    """Redraw its masks at a fixed width, even if the recipe's `redraw` is false."""
    surface: bool = False
    """Its labels cover full road surfaces, and train the width output."""
    streets_only: bool = False
    """Its labels omit service roads and tracks, so predicting one is penalised less."""
    not_roads: str = ""
    """Vector file in its directory with hard negatives, such as railways, runways and water."""
    not_roads_where: str = ""
    """SQL filter on `not_roads`."""
    teacher_km2: Positive | None = None
    """Maximum area that the teacher labels. The other tiles keep their own labels."""
    labelled: bool = True
    """If false, the teacher labels its images. Without a teacher the source is skipped."""
    credit: str = ""
    """Attribution for the model card."""


class Augmentation(_Table):
    """Probability of each augmentation per crop. Flips and right-angle rotations always apply."""

    warp: Fraction = 0.5
    """Affine warp by `rotation_deg`, `scale` and `shift`."""
    rotation_deg: Amount = 180
    """Maximum rotation of a warp, in degrees."""
    scale: tuple[Positive, Positive] = (0.8, 1.25)
    """Minimum and maximum scale factor of a warp."""
    shift: Fraction = 0
    """Maximum translation of a warp, as a fraction of the crop size."""
    colour: Fraction = 0.7
    """Colour jitter."""
    grey: Fraction = 0.08
    """Conversion to greyscale."""
    blur: Fraction = 0.15
    """Blurring."""
    sharpen: Fraction = 0.1
    """Sharpening."""
    false_colour: Fraction = 0
    """Band shuffling, sometimes with inversion."""
    haze: Fraction = 0
    """Synthetic haze."""
    shadow: Fraction = 0
    """Synthetic shadows."""
    season: Fraction = 0
    """Vegetation recoloured as snow, straw or bare earth."""
    coarse: Fraction = 0
    """Downsampling to at most twice the pixel size."""
    noise: Fraction = 0
    """Pixel noise."""
    jpeg: Fraction = 0
    """JPEG artefacts."""
    canopy: Fraction = 0
    """Tree crowns pasted over roads, whose labels are kept."""
    occlusion: Fraction = 0
    """A uniform patch of 18 to 64 px that interrupts a road, like a flood or a cloud."""
    collar: Fraction = 0
    """NoData outside a slanted strip, as around a corridor or a rotated scene."""
    featureless: Fraction = 0.015
    """A crop of only cloud, water or uniform colour."""
    on_road: Fraction = 0.6
    """A crop positioned to contain a road."""
    hard_negatives: Fraction = 0
    """A crop centred on `not_roads`, or on a confident false positive of the starting model."""


class Cosine(_Table):
    """Cosine learning rate schedule, in place of `warmup_steps` and `cooldown`."""

    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    """Fraction of the steps over which the learning rate rises from a tenth."""
    least_rate: Amount = 0
    """Final learning rate."""


class Loss(_Table):
    """Weighted sum of focal, binary cross-entropy and Dice losses. The defaults are DSWFNet's."""

    focal_weight: Amount = 1
    """Weight of the focal loss."""
    focal_alpha: Fraction = 0.25
    """Class balance parameter of the focal loss."""
    focal_gamma: Amount = 2
    """Focusing exponent of the focal loss."""
    bce_weight: Amount = 0
    """Weight of the binary cross-entropy."""
    dice_weight: Amount = 1
    """Weight of the Dice loss."""
    dice_over: Literal["image", "batch"] = "image"
    """Whether Dice is computed per image or per batch."""
    dice_squared: bool = False
    """Use the squared form of Dice, as DSC-Net does."""
    dice_smoothing: Amount = 0
    """Smoothing constant of the Dice loss."""
    undrawn_minor_share: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """Fraction of a predicted minor way that is not penalised in a `streets_only` source."""


class Photos(_Table):
    """Trains class segmentation of street-level photos, in place of aerial roads."""

    classes: Annotated[tuple[str, ...], Field(min_length=2, max_length=255)]
    """Class names."""
    values: tuple[MaskValue, ...] = ()
    """Mask value of each class. The default is 0, 1, 2 and so on; for two classes, 255 also means 1."""
    ignore: tuple[MaskValue, ...] = ()
    """Mask values of unlabelled pixels."""
    side_px: Annotated[int, Field(ge=64)] = 512
    """Shorter side to which photos are resized, in training and prediction."""

    @model_validator(mode="after")
    def _check_unique_values(self) -> Self:
        values = self.values or range(len(self.classes))
        if not len(values) == len({*values} - {*self.ignore}) == len(self.classes):
            raise ValueError("each class needs one value of its own, which is not ignored")
        return self


class Figures(_Table):
    """A row of a paper's results, inside `[benchmark]`. Scores are in per cent."""

    name: str
    """Name of the method."""
    iou: float | None = None
    """IoU, or mIoU for several classes."""
    f1: float | None = None
    """F1 score."""
    precision: float | None = None
    """Pixel precision."""
    recall: float | None = None
    """Pixel recall."""
    parameters_m: float | None = None
    """Parameter count, in millions."""
    gmac: float | None = None
    """Multiply-accumulate operations, in billions."""
    window_ms: float | None = None
    """Inference time per window, in milliseconds."""
    peak_mb: float | None = None
    """Peak memory, in MB."""


class Benchmark(_Table):
    """Ends the run with a paper's test, and reports it beside the published results."""

    title: str
    """Title of the report."""
    splits: tuple[Literal["valid", "test"], ...] = ("test", "valid")
    """The first of these splits that the data has is scored."""
    tta: Literal["none", "flip", "d4", "full"] = "none"
    """Test-time augmentation."""
    official: dict[Literal["train", "valid", "test"], Count] = {}
    """Image count of each of the paper's splits."""
    epochs: Count | None = None
    """The paper's number of epochs."""
    notes: tuple[str, ...] = ()
    """Notes for the report."""
    published: tuple[Figures, ...] = ()


class Recipe(_Table):
    description: str = ""
    """Summary in the list of recipes."""
    data_from: str = ""
    """Where to get the data set, for the list of recipes."""
    layout: str = ""
    """Directory layout of the data set, for the list of recipes."""
    architecture: str = "dswfnet-lite"
    """Network architecture. A model given as `init` overrides it."""
    without: tuple[str, ...] = ()
    """Parts of the architecture to remove, for ablations."""
    init: str = "imagenet"
    """Initial weights: a model, `imagenet` (pretrained backbones) or `random`."""
    warm_start: tuple[str, ...] = ()
    """Unless `init` is a model, each layer is copied from the last of these models that has it."""
    teacher: str = ""
    """Model whose predictions are mixed into the training labels (distillation)."""
    teacher_share: Fraction = 0.7
    """Weight of the teacher in each label. With 0, it labels only unlabelled sources."""
    teacher_tta: Literal["none", "flip", "d4", "full"] = "none"
    """The teacher's test-time augmentation."""
    resolution_m: Positive | None = None
    """Pixel size of the network's input, in metres. The default is that of `init`, or 1."""
    tone: Literal["stretch", "plain"] | None = None
    """`stretch` (contrast stretch) or `plain` (8-bit values). The default is that of `init`, or `stretch`."""
    gsd_m: Positive | None = None
    """Pixel size of images without georeferencing, in metres."""
    skip_roadless: bool = False
    """Skip images without a road, also in the benchmark."""
    redraw: bool | None = None
    """Redraw masks and polygons 7 m wide along their skeletons. The default follows `init`."""
    surface: bool | None = None
    """Masks and polygons cover full surfaces, and train the width output. The default follows `init`."""
    minutes: Positive | None = None
    """Duration of the whole command."""
    steps: Count | None = None
    """Number of optimiser steps."""
    epochs: Count | None = None
    """Number of epochs, each of one crop per training tile. `steps` overrides it."""
    sampling: Literal["weighted", "in_turn"] = "weighted"
    """Sample tiles by source, size and roads, or each once per epoch."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seed of the split, the crops and new weights."""
    batch: Count = 8
    """Batch size per process."""
    crop_px: Annotated[int, Field(ge=64, multiple_of=32)] = 256
    """Crop size, a multiple of 32."""
    optimiser: Literal["adamw", "adam", "soap"] = "adamw"
    """Adam applies L2 decay to all parameters. AdamW and SOAP exempt biases and norms."""
    freeze_batch_norm: bool | None = None
    """Freeze batch statistics, which are noisy in small batches. The default if `init` is a model."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.99)
    """The optimiser's moment decay rates."""
    clip_norm: Amount = 5
    """Maximum gradient norm; 0 disables clipping."""
    learning_rate: Positive = 1e-3
    """Peak learning rate."""
    backbone_rate: Fraction = 1
    """Learning rate multiplier of the pretrained backbone."""
    transformer_rate: Fraction = 0.1
    """Learning rate multiplier of DINOv2's last block, with layer-wise decay of 0.9."""
    weight_decay: Amount = 0.01
    """Weight decay coefficient."""
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    """Steps of learning rate warm-up."""
    cooldown: Annotated[float, Field(gt=0, le=0.9)] = 0.5
    """Final fraction of the steps over which the learning rate falls to zero."""
    cosine: Cosine | None = None
    """This schedule replaces `warmup_steps` and `cooldown`."""
    average_steps: Annotated[int, Field(ge=0)] = 0
    """Validate and keep an exponential moving average (EMA) of the weights over about this many steps."""
    compile: bool = False
    """Use torch.compile on CUDA. It takes minutes to start, and needs Triton."""
    mixed_precision: bool = True
    """Use mixed precision on CUDA, and on processors with bfloat16 instructions."""
    loaders: Annotated[int, Field(ge=0)] = 0
    """Stored recipes have this key. It has no effect, as crops are cut on the training device."""
    validate_every: Count | Literal["epoch"] = 200
    """Steps between validations, or `epoch`."""
    keep: Literal["iou", "loss", "last"] = "iou"
    """Keep the weights with the best validation IoU or loss, or the last."""
    start_share: Fraction = 0
    """Weight of the starting model in the saved and validated weights (WiSE-FT)."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Probability threshold. The default is the best on the validation set."""
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.15
    """Fraction of the roads for validation."""
    test_share: Annotated[float, Field(ge=0, le=0.3)] | None = None
    """Fraction of the roads for the final test. The default is 0.15 in fine-tuning, otherwise 0."""
    most_held_mpx: Positive = 16
    """Maximum validation megapixels per source."""
    near_m: Positive = 15
    """With --labels and no --aoi, the buffer around labelled roads that counts as background."""
    clear_m: Positive = 80
    """A wider buffer that counts as background where `init` detects no road."""
    tile_px: Annotated[int, Field(ge=128, le=4096)] = 768
    """Approximate tile size for large images. Each tile has its own contrast stretch."""
    tiles: Count | None = None
    """Maximum number of tiles."""
    terms: str = ""
    """Licence terms of the data, for the model card."""
    source: tuple[DataSource, ...] = ()
    augmentation: Augmentation = Augmentation()
    loss: Loss = Loss()
    photos: Photos | None = None
    benchmark: Benchmark | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_architecture(self.architecture, self.without)
        return self

    def replace_values(self, **changes: Any) -> Self:
        return _validate_table(type(self), self.model_dump() | changes, "The settings")

    def to_stored(self, **options: Any) -> dict[str, Any]:
        """Return JSON values for the run directory, without URL credentials."""
        return _strip_secrets(self.model_dump(mode="json", **options))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_stored(exclude_none=True))

    def find_differences(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of an earlier `to_stored` that differ. Keys missing from it are ignored."""
        current = self.to_stored()
        return {key: old for key, old in stored.items() if not _is_equivalent(old, current.get(key, old))}


def _strip_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: strip_url_credentials(inner) if key in ("terms", "credit") else _strip_secrets(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_strip_secrets(inner) for inner in value]
    return redact_name(value) if isinstance(value, str) else value


def _is_equivalent(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_is_equivalent(inner, new.get(key)) for key, inner in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_equivalent, old, new))
    # Release 0.2.0 stored licence text only up to its first URL.
    return bool(old == new or (isinstance(new, str) and old == redact_name(new)))


def list_bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((BUNDLED_DIRECTORY / "recipes").glob("*.toml"))}


def load_recipe(name: str | Path) -> Recipe:
    return _validate_table(
        Recipe, _read_recipe_table(name, Path(), ()), str(list_bundled_recipes().get(str(name), name))
    )


def _read_recipe_table(name: str | Path, directory: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    """Read a recipe's table, and merge it over that of the recipe which it `extends`."""
    path = list_bundled_recipes().get(str(name), directory / name)
    if not path.is_file():
        raise RoadExtractError(
            f"There is no recipe {name}. Give a TOML file, or one of: {', '.join(list_bundled_recipes())}."
        )
    if path.resolve() in extended_by:
        raise RoadExtractError(f"{path} extends itself.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RoadExtractError(f"{path} is not valid TOML in UTF-8: {error}") from error
    if "extends" not in table:
        return table
    base = _read_recipe_table(str(table.pop("extends")), path.parent, (*extended_by, path.resolve()))
    for key in LENGTH_KEYS if LENGTH_KEYS & table.keys() else ():
        base.pop(key, None)
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = base[key] | value if both_tables else value
    # TOML has no null, so `benchmark = false` removes an inherited table.
    return {
        key: v for key, v in base.items() if v is not False or key not in ("cosine", "photos", "benchmark")
    }


def _validate_table(table_class: Any, table: dict[str, Any], origin: str) -> Any:
    try:
        return table_class.model_validate(table)
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"]))
        reason = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "tuple_type":
            reason = "give a list, in square brackets"
        raise RoadExtractError(f"{origin}: {f'{location}: ' if location else ''}{reason}") from None


def strip_url_credentials(text: str) -> str:
    """Remove the user information and the query of each URL in `text`, and keep everything else."""
    return _URL.sub(r"\g<scheme>\g<path>", text)
