"""A training job: the resolved recipe, data and initial model, and the key that identifies it on resuming."""

from collections import ChainMap
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from roadextract.errors import RoadExtractError
from roadextract.io.fingerprint import Fingerprint, compute_fingerprint
from roadextract.io.vectors import VectorSource
from roadextract.labels.dataset import DataSet
from roadextract.model.card import Card
from roadextract.model.store import CARD, INCLUDED, Model, load_model
from roadextract.nets.registry import build_network, format_variant_name
from roadextract.photos.task import PhotoTask
from roadextract.training.data.tile_builder import TileBuilder, list_data_sets
from roadextract.training.recipe import LENGTH_KEYS, Recipe, load_recipe, strip_url_credentials
from roadextract.training.road_task import RoadTask
from roadextract.training.run_directory import RunDirectory
from roadextract.training.task import Task
from roadextract.training.teacher import load_teacher

_FRESH_INITS = ("imagenet", "random")
_RECIPE_0_1 = {"test_share": 0, "tile_px": 1536, "freeze_batch_norm": False}
_DEFAULT_DIGEST_0_1 = "3d12dc6d5785ba40"
_SCENE_OPTIONS_0_1 = dict.fromkeys(("bands", "crs", "gsd_m", "resolution_m", "aoi", "bounds", "exclude"))
_VECTOR_0_1 = dict.fromkeys(("path", "layer", "where", "option"))


class Job:
    """Construction reads only file headers, and raises every error that they reveal."""

    def __init__(self, dataset: DataSet, recipe: Recipe, parent: Model | None) -> None:
        """`dataset` is all the data as the user specified it, and `parent` is the initial model."""
        self.dataset, self.recipe, self.parent = dataset, recipe, parent
        self.task = choose_task(recipe, parent)
        self.teacher = load_teacher(recipe, self.task.card)
        self.warm_start = [] if parent else [load_model(name) for name in recipe.warm_start]
        self.models = [model for model in (parent, self.teacher, *self.warm_start) if model]
        self.datasets = list_data_sets(dataset, recipe)
        self.builder = TileBuilder(self.datasets, self.task)
        layers = dataset.options.aoi, dataset.options.exclude, *(data.not_roads for data in self.datasets)
        self.files = [
            *self.builder.files,
            *(VectorSource.from_argument(layer).path for layer in layers if layer),
        ]
        self.key = self.compute_key(recipe, [model.digest for model in self.models])

    def compute_key(self, recipe: Recipe, digests: list[str]) -> Fingerprint:
        """Return the job key of this data with `recipe` and the models that have these `digests`."""
        settings = recipe.to_stored(exclude_defaults=True), [*map(_select_set_options, self.datasets)]
        return compute_fingerprint(self.files, settings, digests)


def _select_set_options(options: Any) -> Any:
    """Keep only non-default options, so that options added by a later version do not change the key.

    Files are identified by their fingerprints and not by their paths, which a URL's signature changes.
    """
    if not is_dataclass(options):
        return options
    return {
        field.name: setting
        for field in fields(options)
        if field.name not in ("path", "paths", "option")
        and (setting := _select_set_options(getattr(options, field.name))) not in (field.default, {})
    }


def resolve_recipe(recipe: str | Path | Recipe | None, **options: Any) -> tuple[Recipe, Model | None]:
    """Override `recipe` with the `options` that are not None, and inherit unset keys from `init`."""
    overrides = {key: value for key, value in options.items() if value is not None}
    variant = overrides.keys() & {"architecture", "without"}
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(
            recipe or _choose_default_recipe(overrides.get("init", "imagenet" if variant else "default"))
        )
    recipe = recipe.replace_values(
        **(dict.fromkeys(LENGTH_KEYS) | overrides if overrides.keys() & LENGTH_KEYS else overrides)
    )
    if not (recipe.minutes or recipe.steps or recipe.epochs):
        raise RoadExtractError("The recipe has no duration. Set minutes, steps or epochs, or use --minutes.")
    parent = None if recipe.init in _FRESH_INITS else load_model(recipe.init)
    base = parent.card if parent else Card(recipe.architecture, without=list(recipe.without))
    requested = overrides.get("architecture", base.architecture), sorted(recipe.without or base.without)
    if requested != (base.architecture, sorted(base.without)):
        raise RoadExtractError(
            f"{recipe.init} is a {format_variant_name(base.architecture, base.without)}, so it cannot "
            f"initialise a {format_variant_name(*requested)}. Use --init imagenet."
        )
    inherited: dict[str, Any] = {
        "resolution_m": base.resolution_m,
        "tone": base.tone,
        "redraw": bool(parent) and base.label_kind == "centreline",
        "surface": bool(parent) and base.label_kind == "surface",
        "freeze_batch_norm": bool(parent),
        "test_share": 0.15 if parent and not recipe.benchmark else 0,
    }
    if base.photo_px:
        values = {"values": base.class_values, "ignore": base.ignore_values}
        inherited["photos"] = {"classes": base.classes, "side_px": base.photo_px, **values}
    defaults = {key: value for key, value in inherited.items() if getattr(recipe, key) is None}
    return recipe.replace_values(architecture=base.architecture, without=base.without, **defaults), parent


def _choose_default_recipe(init: str) -> str:
    if init in _FRESH_INITS:
        return "scratch"
    return "finetune-accurate" if load_model(init).card.architecture == "dswfnet-dino" else "finetune"


def choose_task(recipe: Recipe, parent: Model | None) -> Task:
    """Return the photo or the road task. No other training code distinguishes between them."""
    assert recipe.resolution_m and recipe.tone
    card = Card(
        recipe.architecture,
        recipe.resolution_m,
        recipe.tone,
        without=list(recipe.without),
        data=parent.card.data if parent else [],
        terms=strip_url_credentials(recipe.terms) or (parent.card.terms if parent else ""),
    )
    if not (photos := recipe.photos):
        return RoadTask(card, recipe, parent)
    if parent and list(photos.classes) != parent.card.classes:
        raise RoadExtractError(f"{recipe.init} has other classes than the recipe. Use --init imagenet.")
    card = replace(
        card,
        tone="plain",
        classes=list(photos.classes),
        photo_px=photos.side_px,
        class_values=list(photos.values),
        ignore_values=list(photos.ignore),
    )
    return PhotoTask(card, recipe.seed)


def build_initial_network(
    recipe: Recipe, card: Card, parent: Model | None, warm_start: list[Model]
) -> nn.Module:
    torch.manual_seed(recipe.seed)
    if parent:
        return parent.to_torch()
    try:
        pretrained, class_count = recipe.init == "imagenet", len(card.classes)
        network: Any = build_network(
            card.architecture, pretrained=pretrained, classes=class_count, without=card.without
        )
    except OSError as error:
        raise RoadExtractError(
            f"Cannot download the ImageNet weights of {recipe.architecture} from huggingface.co. Copy them "
            f"into its cache (HF_HOME), or start without them with --init random. The cause: {error}"
        ) from error
    if warm_start:
        if not hasattr(network, "load_compatible_weights"):
            raise RoadExtractError(f"{card.architecture} does not support warm_start. Set warm_start = [].")
        network.load_compatible_weights(
            ChainMap(*(model.to_torch().state_dict() for model in reversed(warm_start)))
        )
    return network


def restore_legacy_job(job: Job, directory: RunDirectory) -> Job:
    """Return the job as an earlier version defined it, if it started in `directory`. Otherwise `job`."""
    metadata, is_bundled = directory.metadata, job.recipe.init in INCLUDED
    if not metadata or metadata["key"] == job.key or not (directory / "model" / CARD).exists():
        return job
    if job.recipe.find_differences(metadata["recipe"]).keys() - (
        {"architecture", "without"} if is_bundled else set()
    ):
        return job
    recipe = Recipe.model_validate(_RECIPE_0_1 | metadata["recipe"])
    digests = [model.digest for model in job.models]
    if is_bundled:
        digests[0] = metadata.get("parent", _DEFAULT_DIGEST_0_1)
    if "parent" in metadata:
        key = job.compute_key(recipe, digests)
    else:
        key = _compute_key_0_1(job, recipe, metadata["recipe"], digests)
    if key != metadata["key"]:
        return job
    # The run's model has the replaced model's architecture and card, and the checkpoint has its weights.
    legacy_job = Job(job.dataset, recipe, load_model(directory.path) if is_bundled else job.parent)
    legacy_job.key = key
    return legacy_job


def _compute_key_0_1(job: Job, recipe: Recipe, stored: dict[str, Any], digests: list[str]) -> Fingerprint:
    """Compute the job key of version 0.1, which hashed the `repr` of its objects."""
    settings = [
        (
            _make_legacy_repr(s.options, _SCENE_OPTIONS_0_1),
            s.masks.key,
            s.labels and (s.labels.layer, s.labels.where),
        )
        for s in job.datasets
    ]
    return compute_fingerprint(job.files, _make_legacy_repr(recipe, stored), settings, digests)


class _Verbatim(str):
    __repr__ = str.__str__


def _make_legacy_repr(value: Any, schema: Any) -> Any:
    """Return a proxy whose `repr` is that of `value`, restricted to the fields in `schema`."""
    if isinstance(value, VectorSource):
        schema = _VECTOR_0_1
    if isinstance(schema, dict) and not isinstance(value, dict):
        if is_dataclass(value):  # A newer option that is set must change the key.
            schema = schema | {name: None for name, setting in vars(value).items() if setting is not None}
        inner = ", ".join(
            f"{name}={_make_legacy_repr(getattr(value, name), old)!r}" for name, old in schema.items()
        )
        return _Verbatim(f"{type(value).__name__}({inner})")
    return tuple(map(_make_legacy_repr, value, schema)) if isinstance(schema, list) else value
