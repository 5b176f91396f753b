"""The architecture registry. It does not import torch, so validating a card or a recipe is fast."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from roadextract.errors import RoadExtractError

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Architecture:
    """How to build a network. Its `get_backbone_parameters()` are those that learn at `backbone_rate`."""

    constructor: str
    """This is `module:name` within `nets`, and takes `pretrained`, `classes` and, with parts, `without`."""
    parts: tuple[str, ...] = ()
    """Parts that an ablation may remove."""
    outputs: tuple[str, ...] = ("logits",)
    """ONNX output names. A module with several returns only the first, unless `all_outputs` is set."""


_DSWFNET_PARTS = ("mscca", "efdca", "frequency", "spatial", "bcam")
_DSCNET_PARTS = ("sbm", "irm", "ham")
ROAD_OUTPUTS = BAND, CENTRELINE, ATTRIBUTES = "logits", "centreline", "attributes"
ATTRIBUTE_STRIDE_PX = 4
ARCHITECTURES = {
    "dswfnet": Architecture("dswfnet.network:dswfnet", _DSWFNET_PARTS),
    "dswfnet-lite": Architecture("dswfnet.network:dswfnet_lite", _DSWFNET_PARTS),
    "dswfnet-fast": Architecture("dswfnet.roads:FastDSWFNet", outputs=ROAD_OUTPUTS),
    "dswfnet-dino": Architecture("dswfnet.roads:DinoDSWFNet", outputs=ROAD_OUTPUTS),
    "dswfnet-teacher": Architecture("dswfnet.roads:TeacherDSWFNet", outputs=ROAD_OUTPUTS),
    "dscnet": Architecture("dscnet.network:dscnet", _DSCNET_PARTS),
    "dscnet-small": Architecture("dscnet.network:dscnet_small", _DSCNET_PARTS),
    "dlinknet": Architecture("dlinknet:DLinkNet"),
}


def build_network(
    architecture: str, *, pretrained: bool = False, classes: int = 1, without: Collection[str] = ()
) -> nn.Module:
    """Build a network from NCHW, with sides in multiples of 32, to one channel of logits for each class.

    `pretrained` downloads the weights of its backbones. `without` names the parts to leave out.
    """
    check_architecture(architecture, without)
    if classes > 1 and ARCHITECTURES[architecture].outputs == ROAD_OUTPUTS:
        raise RoadExtractError(f"{architecture} supports only one class, not {classes}. Use dswfnet-lite.")
    constructor = resolve_name(f"{__package__}.{ARCHITECTURES[architecture].constructor}")
    return constructor(pretrained=pretrained, classes=classes, **({"without": without} if without else {}))


def check_architecture(name: str, without: Collection[str]) -> None:
    if name not in ARCHITECTURES:
        raise RoadExtractError(f"There is no architecture {name}. Choose from: {', '.join(ARCHITECTURES)}.")
    if unknown := [part for part in without if part not in ARCHITECTURES[name].parts]:
        parts = ", ".join(ARCHITECTURES[name].parts) or "nothing"
        raise RoadExtractError(f"{name} has no part '{unknown[0]}'. Valid values of --without: {parts}.")
    if {"frequency", "spatial"} <= set(without):
        raise RoadExtractError(f"{name} needs one of its branches, frequency or spatial.")


def format_variant_name(name: str, without: Collection[str]) -> str:
    return f"{name} without {', '.join(without)}" if without else name
