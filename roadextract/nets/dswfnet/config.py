"""The sizes of DSWFNet. Stages 1 to 4 lie at strides 4, 8, 16 and 32."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Config:
    spatial_backbone: str
    """A timm model, with the tag of its pretrained weights."""
    wavelet_backbone: str | tuple[int, int, int, int]
    """A timm ConvNeXt, or the widths of a plain four-stage network."""
    decoder: Literal["linknet", "shuffle"]
    decoder_widths: tuple[int, ...]
    """From the deepest step to the shallowest."""
    stage_widths: tuple[int, int, int, int] | None = None
    """Project both branches to these widths before attention. None keeps the backbones' own."""
    heads: int = 8
    mscca_reduction: int = 16
    efdca_groups: int = 32
    temperature: float = 0.01
    plain_stages: int = 0
    """Number of finest stages without attention, which is slowest there. Their branches are summed."""


PAPER = Config(
    spatial_backbone="convnext_tiny.fb_in22k_ft_in1k",
    wavelet_backbone="convnext_tiny.fb_in22k_ft_in1k",
    decoder="linknet",
    decoder_widths=(256, 128, 64, 64),
)

LITE = Config(
    spatial_backbone="mobilenetv4_conv_small.e2400_r224_in1k",
    wavelet_backbone=(16, 32, 48, 64),
    decoder="shuffle",
    decoder_widths=(64, 48, 32),
    stage_widths=(16, 32, 48, 64),
    heads=4,
    efdca_groups=4,
    temperature=0.1,
)

FAST = replace(LITE, plain_stages=2)
