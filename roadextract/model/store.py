"""Finding and opening a model. Its directory contains no code, and only `to_torch` imports torch."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from roadextract.errors import RoadExtractError, mark_public
from roadextract.io.checksums import Manifest
from roadextract.model.card import Card
from roadextract.nets.registry import build_network

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

CARD, WEIGHTS, ONNX = "card.json", "weights.safetensors", "model.onnx"
INT8 = "model.int8.onnx"  # The optional quantised model.
STORED = ".stored"  # Suffix of an ONNX initializer that is read from the weights file.
INCLUDED = ("default", "accurate")
_DEFAULT_DIGEST_0_2 = "af133c9c62deb7b8"

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, next to it in a checkout.
BUNDLED_DIRECTORY = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    card: Card

    @cached_property
    def digest(self) -> str:
        """Changes whenever the model's predictions could."""
        return hash_files(self.folder, WEIGHTS, ONNX, INT8)

    @cached_property
    def has_valid_int8(self) -> bool:
        """Whether the directory has an int8 file that was quantised from its current weights."""
        if not (self.folder / INT8).exists():
            return False
        # `model/quantise.py` stores this digest in the file. Those of 0.2.0 predate that, and are verified as
        # part of an unmodified training run or of that release's default model.
        files = [self.folder / name for name in (WEIGHTS, ONNX, INT8)]
        return (
            hash_files(self.folder, WEIGHTS, ONNX).encode() in files[-1].read_bytes()
            or self.digest == _DEFAULT_DIGEST_0_2
            or all(map(Manifest(self.folder.parent).is_unmodified, files))
        )

    def select_onnx_file(self, *, int8: bool) -> Path:
        """Return the file for ONNX Runtime: the quantised model if requested and valid, else `model.onnx`.

        Raises:
            RoadExtractError: If `model.onnx` embeds other weights than those of `weights.safetensors`.
        """
        if int8 and self.has_valid_int8:
            return self.folder / INT8
        graph = (self.folder / ONNX).read_bytes()
        # A large model's graph reads the weights file itself. Only torch's exporter keeps the weights' names.
        embeds_weights = WEIGHTS.encode() not in graph and b"pytorch" in graph[:16]
        # A valid int8 file has the digest of both files, which is faster to check than the weights.
        if embeds_weights and not (self.has_valid_int8 or self._has_weights(graph)):
            raise RoadExtractError(
                f"{self.folder / ONNX} does not hold the weights of {self.folder / WEIGHTS}. "
                "Copy both files from the same model, or train with this model as --init to export it again."
            )
        if int8 and (self.folder / INT8).exists():
            log.warning("%s is from other weights, so the model runs in float32.", self.folder / INT8)
        return self.folder / ONNX

    def _has_weights(self, graph: bytes) -> bool:
        """Whether the initializers of the serialised `graph` equal the stored weights of the same names."""
        import onnx
        from safetensors.numpy import load_file

        try:
            weights, model = load_file(self.folder / WEIGHTS), onnx.load_from_string(graph)
        except Exception as error:  # The errors of safetensors and protobuf share no base class.
            raise RoadExtractError(f"Cannot load {WEIGHTS} and {ONNX} in {self.folder}: {error}") from error
        matches = [
            np.array_equal(onnx.numpy_helper.to_array(tensor), weights[tensor.name], equal_nan=True)
            for tensor in model.graph.initializer
            if tensor.name in weights and tensor.data_type == onnx.TensorProto.FLOAT
        ]
        return bool(matches) and all(matches)

    def check_reads_scenes(self) -> None:
        if self.card.photo_px:
            raise RoadExtractError(
                f"{self.name} is a model of street-level photos, so it reads no scene. Give it one photo, "
                "with `predict PHOTO -o classes.png` or roadextract.predict_photo."
            )

    def to_torch(self, *, all_outputs: bool = False) -> nn.Module:
        """A float32 module in evaluation mode, from RGB in 0 to 1 (NCHW) to each class's logits.

        With `all_outputs`, a network that has several gives a tuple of them, in the order of `card.outputs`.
        """
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        network = build_network(
            self.card.architecture, classes=len(self.card.classes), without=self.card.without
        )
        try:
            network.load_state_dict(load_file(self.folder / WEIGHTS))
        except (SafetensorError, RuntimeError) as error:
            raise RoadExtractError(
                f"{self.folder / WEIGHTS} is damaged, or does not hold weights of {self.card.architecture}."
            ) from error
        network.all_outputs = all_outputs  # type: ignore[assignment]
        return network.eval()


def hash_files(directory: Path, *names: str) -> str:
    """Return a digest of the concatenated files, skipping any that are missing."""
    hasher = hashlib.sha256()
    for path in filter(Path.exists, (directory / name for name in names)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()[:16]


@mark_public
def load_model(name: str | Path | Model = "default") -> Model:
    """Open a model. Its weights are read only when they are needed.

    Args:
        name: "default" or "accurate" for an included model, a model directory or a training run.

    Returns:
        The model, with its `card` and `to_torch()`. Every function takes it as `model`.
    """
    if isinstance(name, Model):
        return name
    directory = BUNDLED_DIRECTORY / name if name in INCLUDED else Path(name)
    label = directory.resolve().name
    if (directory / "model" / CARD).is_file():
        directory /= "model"
    for file in (CARD, WEIGHTS, ONNX):
        if not (directory / file).is_file():
            raise RoadExtractError(
                f"{name} is not a model: it has no {file}. Give 'default', 'accurate', "
                "a model directory or a training run."
            )
    return Model(label, directory.resolve(), Card.from_file(directory / CARD))
