"""DSC-Net (the paper's section 3.1). docs/papers.md lists the choices that its text leaves open."""

import math
from collections.abc import Collection, Iterable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.dscnet.modules import IRM
from roadextract.nets.dscnet.swin import SwinEncoder
from roadextract.nets.layers import ImageNetScaling, add_norm_relu, make_conv_norm, make_conv_norm_relu

SWIN_B = "swin_base_patch4_window7_224.ms_in22k_ft_in1k"
SWIN_T = "swin_tiny_patch4_window7_224.ms_in1k"


class DecoderStage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.enlarge = add_norm_relu(nn.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=False))
        self.reduce = make_conv_norm_relu(2 * outputs, outputs, 3)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.reduce(torch.cat([self.enlarge(x), skip], 1))


class DSCNet(nn.Module):
    def __init__(
        self, swin: str, *, pretrained: bool = False, classes: int = 1, without: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.scale = ImageNetScaling()
        self.auxiliary = SwinEncoder(swin, pretrained=pretrained, sbm="sbm" not in without)
        widths = self.auxiliary.widths
        self.stem = make_conv_norm_relu(3, widths[0] // 2, 7, 2)
        self.main = nn.ModuleList(
            nn.Sequential(
                make_conv_norm_relu(width // 2, width, 3, 2),
                IRM(width, inverted="irm" not in without, ham="ham" not in without),
            )
            for width in widths
        )
        self.links = nn.ModuleList(map(make_conv_norm, widths, widths))
        self.decoder = nn.ModuleList(DecoderStage(*pair) for pair in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 3, padding=1)
        # Each class has its own sigmoid, so the bias starts at the class prior.
        nn.init.constant_(self.head.get_parameter("bias"), -math.log(max(classes - 1, 1)))

    def get_backbone_parameters(self) -> Iterable[nn.Parameter]:
        """Return the Swin parameters except those of the SBMs, which are not pretrained."""
        return (p for name, p in self.auxiliary.named_parameters() if "sbm" not in name.split("."))

    def forward(self, rgb: Tensor) -> Tensor:
        scaled = self.scale(rgb)
        x, skips = self.stem(scaled), []
        for stage, link, context in zip(self.main, self.links, self.auxiliary(scaled), strict=True):
            x = stage(x) + link(context)
            skips.append(x)
        for stage, skip in zip(self.decoder, skips[-2::-1], strict=True):
            x = stage(x, skip)
        return functional.interpolate(self.head(x), scale_factor=4.0, mode="bilinear")


dscnet = partial(DSCNet, SWIN_B)
dscnet_small = partial(DSCNet, SWIN_T)
