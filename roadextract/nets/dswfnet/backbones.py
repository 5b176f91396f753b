"""The two encoders. Each gives a list of four feature maps, at strides 4, 8, 16 and 32."""

from itertools import pairwise
from typing import Any

import timm
from torch import Tensor, nn

from roadextract.nets.layers import make_conv_norm_relu


class Stages(nn.Module):
    """Runs its stages in sequence and returns the output of each."""

    def __init__(self, stages: list[nn.Module], widths: list[int]) -> None:
        super().__init__()
        self.stages, self.widths = nn.ModuleList(stages), widths

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]


def build_spatial_backbone(name: str, *, pretrained: bool) -> Stages:
    model: Any = timm.create_model(name, pretrained=pretrained)
    if name.startswith("convnext"):
        return _extract_convnext_stages(model)
    # A MobileNet, without the wide last convolution that only its classifier needs.
    ends = [index + 1 for index in (int(info["module"].split(".")[1]) for info in model.feature_info[-4:-1])]
    stages: list[nn.Module] = [model.blocks[a:b] for a, b in pairwise([0, *ends, len(model.blocks) - 1])]
    stages[0] = nn.Sequential(model.conv_stem, model.bn1, stages[0])
    widths = [info["num_chs"] for info in model.feature_info[-4:-1]] + [model.blocks[-1][0].conv.in_channels]
    return Stages(stages, widths)


def build_wavelet_backbone(design: str | tuple[int, ...], *, pretrained: bool) -> Stages:
    """The input has twelve half-size channels, so a stem of stride 2 aligns it with the spatial stages."""
    if isinstance(design, str):
        model: Any = timm.create_model(design, pretrained=pretrained)
        model.stem[0] = nn.Conv2d(12, model.stem[0].out_channels, 4, stride=2, padding=1)
        return _extract_convnext_stages(model)
    stages: list[nn.Module] = [make_conv_norm_relu(12, design[0], 2, 2)]
    stages += [make_conv_norm_relu(inputs, outputs, 3, 2) for inputs, outputs in pairwise(design)]
    return Stages(stages, list(design))


def _extract_convnext_stages(model: Any) -> Stages:
    stages = [nn.Sequential(model.stem, model.stages[0]), *model.stages[1:]]
    return Stages(stages, [info["num_chs"] for info in model.feature_info])
