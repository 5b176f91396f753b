"""The bundled models' networks: DSWFNets that also predict a narrow centreline, the surface and the class."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.dswfnet.attention import BCAM
from roadextract.nets.dswfnet.config import FAST
from roadextract.nets.dswfnet.decoders import ShuffleDecoder
from roadextract.nets.dswfnet.dino import LARGE, SMALL, DinoBranch, Transformer
from roadextract.nets.dswfnet.network import DSWFNet
from roadextract.nets.layers import make_conv_norm_relu


class RoadOutputs(NamedTuple):
    """Logits, as NCHW."""

    band: Tensor
    """The centreline drawn 7 m wide, which makes the mask."""
    centreline: Tensor
    """The centreline drawn narrow, for the graph."""
    attributes: Tensor
    """At stride 4: the road surface fraction, and the main road and minor way classes."""


class RoadDecoder(ShuffleDecoder):
    def __init__(self) -> None:
        assert FAST.stage_widths
        super().__init__(FAST.stage_widths, FAST.decoder_widths, 1)
        *_, coarse, fine = FAST.decoder_widths
        self.centreline = nn.Conv2d(fine, 16, 3, padding=1)
        nn.init.constant_(self.centreline.get_parameter("bias"), -3.0)
        self.attributes = nn.Conv2d(fine, 3, 1)
        # A road's class and width depend more on its context than on its own pixels.
        self.context = nn.Sequential(make_conv_norm_relu(coarse, 32), nn.Conv2d(32, 3, 3, padding=1))

    def compute_outputs(self, features: list[Tensor]) -> RoadOutputs:
        *_, coarse, fine = self.decode_stages(features)
        band, centreline = (functional.pixel_shuffle(head(fine), 4) for head in (self.head, self.centreline))
        context = functional.interpolate(self.context(coarse), scale_factor=2.0, mode="bilinear")
        return RoadOutputs(band, centreline, self.attributes(fine) + context)


class FastDSWFNet(DSWFNet):
    """`dswfnet-lite` without attention on its finest stages, which offsets the cost of more outputs."""

    decoder: RoadDecoder
    all_outputs = False
    """Whether `forward` gives `RoadOutputs` in place of the band alone."""

    def __init__(self, *, pretrained: bool = False, classes: int = 1) -> None:
        super().__init__(FAST, pretrained=pretrained, classes=classes)
        self.decoder = RoadDecoder()

    def forward(self, rgb: Tensor) -> Tensor | RoadOutputs:  # type: ignore[override]
        outputs = self._compute_outputs(self.scale(rgb))
        return outputs if self.all_outputs else outputs.band

    def _compute_outputs(self, x: Tensor) -> RoadOutputs:
        return self.decoder.compute_outputs(self.fuse_branches(*self.run_branches(x)))

    def load_compatible_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load the `weights` that match by name and shape. A new head or decoder copies the existing one."""
        mapped = {key.replace("decoder.head", "decoder.centreline"): value for key, value in weights.items()}
        mapped.update(weights)
        mapped = {
            f"dino_{name}": value for name, value in mapped.items() if name.startswith("decoder.")
        } | mapped
        state = self.state_dict()
        matching = {n: v for n, v in mapped.items() if n in state and state[n].shape == v.shape}
        self.load_state_dict(state | matching)


class TeacherDSWFNet(FastDSWFNet):
    """Adds DINOv2 as a further spatial branch, by default the large one."""

    def __init__(
        self, *, pretrained: bool = False, classes: int = 1, transformer: Transformer = LARGE
    ) -> None:
        super().__init__(pretrained=pretrained, classes=classes)
        assert FAST.stage_widths
        self.dino = DinoBranch(FAST.stage_widths[1:], transformer, pretrained=pretrained)
        self.dino_bcam = BCAM(FAST.stage_widths[2], FAST.heads, FAST.temperature)

    def get_backbone_parameters(self) -> list[nn.Parameter]:
        """Return the parameters shared with `dswfnet-fast`, which a warm start may have trained."""
        return [value for name, value in self.named_parameters() if not name.startswith("dino")]

    def get_transformer_lr_scales(self) -> dict[nn.Parameter, float]:
        """Return the parameters that use `transformer_rate`, each with its scale of that rate."""
        return self.dino.compute_lr_scales()

    def _compute_outputs(self, x: Tensor) -> RoadOutputs:
        spatial, wavelet = self.run_branches(x)
        fused, (fine, medium, coarse) = self.fuse_branches(spatial, wavelet), self.dino(x)
        return self._decode_features(
            fused, [fused[0], fused[1] + fine, self.dino_bcam(medium, wavelet[2]), coarse]
        )

    def _decode_features(self, convolutional: list[Tensor], transformer: list[Tensor]) -> RoadOutputs:
        return self.decoder.compute_outputs(
            [*transformer[:2], *map(torch.add, convolutional[2:], transformer[2:])]
        )


class DinoDSWFNet(TeacherDSWFNet):
    """Gives DINOv2-small its own decoder, and predicts the mean of the two decoders' logits.

    In training it concatenates the decoders' outputs along the batch, so that each has its own loss.
    Otherwise the one that fits the labels first would leave the other little gradient.
    """

    def __init__(self, *, pretrained: bool = False, classes: int = 1) -> None:
        super().__init__(pretrained=pretrained, classes=classes, transformer=SMALL)
        self.dino_decoder = RoadDecoder()

    def _decode_features(self, convolutional: list[Tensor], transformer: list[Tensor]) -> RoadOutputs:
        pairs = zip(
            self.decoder.compute_outputs(convolutional),
            self.dino_decoder.compute_outputs(transformer),
            strict=True,
        )
        return RoadOutputs(*(torch.cat([a, b]) if self.training else (a + b) / 2 for a, b in pairs))
