"""DSWFNet (the paper's figure 1), and the ablations of its table 4."""

from collections.abc import Collection, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from roadextract.nets.dswfnet.attention import BCAM, EFDCA, MSCCA
from roadextract.nets.dswfnet.backbones import build_spatial_backbone, build_wavelet_backbone
from roadextract.nets.dswfnet.config import LITE, PAPER, Config
from roadextract.nets.dswfnet.decoders import LinkNetDecoder, ShuffleDecoder
from roadextract.nets.dswfnet.haar import KERNEL, apply_standardised_haar
from roadextract.nets.layers import ImageNetScaling, make_conv_norm


class Concatenation(nn.Conv2d):
    """The paper's replacement for BCAM in its ablation."""

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, width, 1)

    def forward(self, *branches: Tensor) -> Tensor:
        return super().forward(torch.cat(branches, 1))


class Sum(nn.Module):
    def forward(self, spatial: Tensor, wavelet: Tensor) -> Tensor:
        return spatial + wavelet


class DSWFNet(nn.Module):
    haar_kernel: Tensor

    def __init__(
        self, config: Config, *, pretrained: bool = False, classes: int = 1, without: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.scale = ImageNetScaling()
        self.spatial = self.wavelet = None
        if "spatial" not in without:
            self.spatial = build_spatial_backbone(config.spatial_backbone, pretrained=pretrained)
        if "frequency" not in without:
            self.wavelet = build_wavelet_backbone(config.wavelet_backbone, pretrained=pretrained)
        branch = self.spatial or self.wavelet
        assert branch
        widths = config.stage_widths or branch.widths
        if self.spatial:
            self.project = nn.ModuleList(
                nn.Identity() if in_width == width else make_conv_norm(in_width, width)
                for in_width, width in zip(self.spatial.widths, widths, strict=True)
            )
            self.mscca = nn.ModuleList(
                nn.Identity()
                if "mscca" in without or stage < config.plain_stages
                else MSCCA(width, config.mscca_reduction)
                for stage, width in enumerate(widths)
            )
        if self.wavelet:
            self.register_buffer("haar_kernel", KERNEL.clone(), persistent=False)
            self.efdca = nn.ModuleList(
                nn.Identity() if "efdca" in without else EFDCA(width, config.efdca_groups)
                for width in widths[1:]
            )
        if self.spatial and self.wavelet:
            bcam = partial(BCAM, heads=config.heads, temperature=config.temperature)
            fusion = Concatenation if "bcam" in without else bcam
            self.bcam = nn.ModuleList(
                Sum() if stage < config.plain_stages else fusion(widths[stage]) for stage in (1, 2, 3)
            )
        decoder = {"linknet": LinkNetDecoder, "shuffle": ShuffleDecoder}[config.decoder]
        self.decoder = decoder(widths, config.decoder_widths, classes)

    def get_backbone_parameters(self) -> Iterable[nn.Parameter]:
        """Only the spatial backbone was pretrained on its type of input."""
        return self.spatial.parameters() if self.spatial else ()

    def forward(self, rgb: Tensor) -> Tensor:
        return self.decoder(self.fuse_branches(*self.run_branches(self.scale(rgb))))

    def run_branches(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the four feature maps of the spatial and the wavelet branch. An ablated one has none."""
        return self._run_spatial_branch(x), self._run_wavelet_branch(x)

    def fuse_branches(self, spatial: list[Tensor], wavelet: list[Tensor]) -> list[Tensor]:
        if not (spatial and wavelet):
            return spatial or wavelet
        fused = [fuse(s, w) for s, w, fuse in zip(spatial[1:], wavelet[1:], self.bcam, strict=True)]
        return [spatial[0], *fused]

    def _run_spatial_branch(self, x: Tensor) -> list[Tensor]:
        if not self.spatial:
            return []
        stages = zip(self.spatial(x), self.project, self.mscca, strict=True)
        return [attend(project(stage)) for stage, project, attend in stages]

    def _run_wavelet_branch(self, x: Tensor) -> list[Tensor]:
        if not self.wavelet:
            return []
        first, *deeper = self.wavelet(apply_standardised_haar(x, self.haar_kernel))
        return [first, *(weigh(stage) for stage, weigh in zip(deeper, self.efdca, strict=True))]


dswfnet = partial(DSWFNet, PAPER)
dswfnet_lite = partial(DSWFNet, LITE)
