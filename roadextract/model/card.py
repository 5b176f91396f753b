"""The model card: input preprocessing, the meaning of the outputs, and provenance."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from roadextract.errors import RoadExtractError
from roadextract.io.atomic import write_atomically
from roadextract.nets.registry import ARCHITECTURES

FORMAT_VERSION = 2  # This added the networks with several outputs.


@dataclass(frozen=True)
class Card:
    architecture: str
    resolution_m: float = 1.0
    tone: Literal["stretch", "plain"] = "stretch"
    label_kind: Literal["centreline", "surface"] = "centreline"
    """A model trained on buffered centrelines cannot measure road width."""
    threshold: float = 0.5
    classes: list[str] = field(default_factory=lambda: ["road"])
    without: list[str] = field(default_factory=list)
    """The parts of the architecture that were ablated."""
    photo_px: int | None = None
    """For a model of street-level photos, the shorter side of its input. It has no resolution."""
    class_values: list[int] = field(default_factory=list)
    ignore_values: list[int] = field(default_factory=list)
    """The pixel values of each class, and of unlabelled pixels, in the training masks of those photos."""
    parameters: int = 0
    gmac: float = 0.0
    """For one window of 512 pixels."""
    data: list[dict[str, Any]] = field(default_factory=list)
    terms: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_file(cls, path: Path) -> "Card":
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise RoadExtractError(f"{path.parent} was made by a newer roadextract. Upgrade to use it.")
            card = cls(
                **{key.name: stored[key.name] for key in fields(cls) if stored.get(key.name) is not None}
            )
            architecture = ARCHITECTURES.get(card.architecture)
            for key, is_valid in (
                ("architecture", architecture),
                ("without", architecture and set(card.without) <= set(architecture.parts)),
                ("photo_px", card.photo_px is None or card.photo_px >= 64),
                ("classes", 2 <= len(card.classes) < 256 if card.photo_px else len(card.classes) == 1),
                ("tone", card.tone in ("stretch", "plain")),
                ("threshold", 0 < card.threshold < 1),
                ("resolution_m", card.resolution_m > 0),
            ):
                if not is_valid:
                    raise ValueError(f"{key} cannot be {getattr(card, key)}")
        except (ValueError, KeyError, TypeError) as error:
            raise RoadExtractError(f"{path} is not a valid model card ({error}).") from error
        return card

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the network's outputs."""
        return ARCHITECTURES[self.architecture].outputs

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, with None for those that do not apply to this kind of model."""
        road_keys, photo_keys = ("resolution_m", "label_kind", "threshold"), ("class_values", "ignore_values")
        return asdict(self) | dict.fromkeys(road_keys if self.photo_px else photo_keys)

    def write_json(self, path: Path) -> None:
        with write_atomically(path) as file:
            file.write(json.dumps(self.to_dict(), indent=2).encode() + b"\n")
