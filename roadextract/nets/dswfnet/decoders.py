"""Decoders from four feature maps to full-resolution logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.layers import add_norm_relu, make_conv_norm_relu, make_linknet_block


class LinkNetDecoder(nn.Module):
    """The paper's decoder: LinkNet blocks, with each skip concatenated and reduced."""

    def __init__(self, skips: Sequence[int], widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            block.append(nn.Dropout2d(0.1))
            for block in map(make_linknet_block, [skips[-1], *widths[:-1]], widths)
        )
        self.reduce = nn.ModuleList(
            nn.Conv2d(width + skip, width, 1) for width, skip in zip(widths, skips[-2::-1], strict=False)
        )
        self.head = nn.Sequential(
            add_norm_relu(nn.ConvTranspose2d(widths[-1], 32, 4, stride=2, padding=1)),
            add_norm_relu(nn.Conv2d(32, 32, 3, padding=1)),
            nn.Conv2d(32, classes, 3, padding=1),
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        x = features[-1]
        for block, reduce, skip in zip(self.blocks, self.reduce, features[-2::-1], strict=False):
            x = reduce(torch.cat([block(x), skip], 1))
        return self.head(self.blocks[-1](x))


class DilatedResidual(nn.Module):
    """A dilated residual block, whose receptive field spans occlusions by trees and shadows."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.step = add_norm_relu(nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False))
        nn.init.constant_(self.step.get_parameter("1.weight"), 0.2)  # Initialise near the identity.

    def forward(self, x: Tensor) -> Tensor:
        return x + self.step(x)


class ShuffleDecoder(nn.Module):
    """Decodes to stride 4, where each position predicts 4 x 4 pixels (sub-pixel convolution).

    Full-resolution layers would dominate a small network's run time, and road edges do not need them.
    """

    DILATIONS = ((2, 4, 1), (2, 1), ())  # at strides 16, 8 and 4

    def __init__(self, skips: Sequence[int], widths: Sequence[int], classes: int) -> None:
        super().__init__()
        finer = skips[-2::-1]
        self.narrow = nn.ModuleList(map(make_conv_norm_relu, [skips[-1], *widths[:-1]], finer))
        self.blocks = nn.ModuleList(
            make_conv_norm_relu(skip, width, 3).extend(
                DilatedResidual(width, dilation) for dilation in dilations
            )
            for skip, width, dilations in zip(finer, widths, self.DILATIONS, strict=True)
        )
        self.head = nn.Conv2d(widths[-1], 16 * classes, 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), -2.0)  # Low prior probability of road.

    def forward(self, features: list[Tensor]) -> Tensor:
        return functional.pixel_shuffle(self.head(self.decode_stages(features)[-1]), 4)

    def decode_stages(self, features: list[Tensor]) -> list[Tensor]:
        """The decoder's maps at strides 16, 8 and 4."""
        x, steps = features[-1], []
        for narrow, block, skip in zip(self.narrow, self.blocks, features[-2::-1], strict=True):
            x = block(functional.interpolate(narrow(x), scale_factor=2.0) + skip)
            steps.append(x)
        return steps
