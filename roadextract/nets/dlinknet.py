"""D-LinkNet (Zhou, Zhang and Wu, 2018), the baseline of the DSWFNet paper."""

from collections.abc import Iterable
from typing import Any

import timm
from torch import Tensor, nn

from roadextract.nets.layers import ImageNetScaling, make_linknet_block

BACKBONE = "resnet34.a1_in1k"


class DilatedCentre(nn.Module):
    """A cascade of convolutions with increasing dilation. The input and each step's output are summed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in (1, 2, 4, 8))

    def forward(self, x: Tensor) -> Tensor:
        total = x
        for step in self.steps:
            x = step(x).relu()
            total = total + x
        return total


class DLinkNet(nn.Module):
    def __init__(self, *, pretrained: bool = False, classes: int = 1) -> None:
        super().__init__()
        self.scale = ImageNetScaling()
        encoder: Any = timm.create_model(
            BACKBONE, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        self.encoder, widths = encoder, encoder.feature_info.channels()[::-1]
        self.centre = DilatedCentre(widths[0])
        self.blocks = nn.ModuleList(map(make_linknet_block, widths, [*widths[1:], widths[-1]]))
        self.head = nn.Sequential(
            nn.ConvTranspose2d(widths[-1], 32, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, classes, 3, padding=1),
        )

    def get_backbone_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    def forward(self, rgb: Tensor) -> Tensor:
        *skips, deepest = self.encoder(self.scale(rgb))
        x = self.centre(deepest)
        for block, skip in zip(self.blocks, skips[::-1], strict=False):
            x = block(x) + skip
        return self.head(self.blocks[-1](x))
