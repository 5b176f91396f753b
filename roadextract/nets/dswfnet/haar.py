"""The input of the wavelet branch."""

import torch
from torch import Tensor
from torch.nn import functional

# Equations 1 to 4: LL, LH, HL and HH of one 2 x 2 cell.
_FILTERS = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]).view(4, 2, 2) / 2
# Output channel 3 * band + colour applies that band's filter to that colour only.
KERNEL = torch.einsum("bij,oc->bocij", _FILTERS, torch.eye(3)).reshape(12, 3, 2, 2)


def apply_haar(rgb: Tensor, kernel: Tensor = KERNEL) -> Tensor:
    """One level of the Haar transform: LL, LH, HL, HH, each as red, green and blue, at half the size."""
    return functional.conv2d(rgb, kernel, stride=2)


def apply_standardised_haar(rgb: Tensor, kernel: Tensor = KERNEL) -> Tensor:
    """The twelve maps, each with mean 0 and standard deviation 1 in each sample."""
    # Half precision would lose the detail bands, which are small differences of large values.
    with torch.autocast(rgb.device.type, enabled=False):
        # Subtracting the first pixel affects only rounding. A constant window becomes exact zeros;
        # otherwise, dividing by its near-zero deviation would amplify rounding errors into large logits.
        maps = apply_haar(rgb - rgb[..., :1, :1], kernel)
        return functional.instance_norm(maps, eps=1e-6)
