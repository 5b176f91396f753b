"""The losses of both papers, over labelled pixels. Each class has its own sigmoid.

DSWFNet adds focal loss to Dice loss (its equations 26 to 28), and DSC-Net cross-entropy (its 11 to 13).
"""

import torch
from torch import Tensor
from torch.nn import functional

from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.nets.registry import ATTRIBUTE_STRIDE_PX
from roadextract.training.recipe import Loss

EPSILON = 1e-6
# The road classes of a few towns are quickly overfitted, so they have less weight than the surface.
ATTRIBUTE_WEIGHTS = (0.8, 0.15, 0.15)


def compute_batch_loss(outputs: Tensor | tuple[Tensor, ...], labels: Tensor, settings: Loss) -> Tensor:
    """`labels` holds the crops' channels after RGB, as NCHW uint8."""
    if isinstance(outputs, Tensor):
        return compute_label_loss(outputs.float(), labels, settings)
    band, centreline, attributes = (output.float() for output in outputs)
    # A network with two decoders concatenates their outputs along the batch, so that each has its own loss.
    labels, streets_only = labels.repeat(len(band) // len(labels), 1, 1, 1).split(5, 1)
    minor = functional.interpolate(attributes[:, 2:].detach().sigmoid(), band.shape[2:])
    discount = settings.undrawn_minor_share * minor * streets_only * (labels[:, :1] == 0)
    loss = _compute_attribute_loss(attributes, labels[:, 2:])
    for index, logits in enumerate((band, centreline)):
        # The probability times (1 - discount) is that of a road which the source would have labelled.
        log_discount = discount.clamp_min(1e-12).log()
        adjusted = logits + torch.log1p(-discount) - functional.softplus(logits + log_discount)
        loss = loss + compute_label_loss(adjusted, labels[:, index, None], settings) / 2
    return loss


def _compute_attribute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the cross-entropy of each coarse cell against the mean of its known labels."""
    known = (labels != NO_DATA).float()
    fraction = functional.avg_pool2d(known, ATTRIBUTE_STRIDE_PX)
    mean = functional.avg_pool2d(
        labels / MAX_PROBABILITY_U8 * known, ATTRIBUTE_STRIDE_PX
    ) / fraction.clamp_min(EPSILON)
    entropy = functional.binary_cross_entropy_with_logits(logits, mean, fraction, reduction="none")
    # The minimum denominator prevents a few labelled pixels from having the weight of a full batch.
    entropy = entropy.sum((0, 2, 3)) / fraction.sum((0, 2, 3)).clamp_min(0.02 * fraction[:, 0].numel())
    return entropy @ entropy.new_tensor(ATTRIBUTE_WEIGHTS)


def compute_label_loss(logits: Tensor, label: Tensor, settings: Loss) -> Tensor:
    """`label` is (n, 1, h, w) uint8: road probability for one channel of logits, else class indices."""
    class_count = logits.shape[1]
    if class_count == 1:
        target = label / MAX_PROBABILITY_U8
    else:
        indices = torch.arange(class_count, dtype=label.dtype, device=label.device)
        target = (label == indices[:, None, None]).float()
    return compute_segmentation_loss(logits, target, (label != NO_DATA).float(), settings)


def compute_segmentation_loss(logits: Tensor, target: Tensor, valid: Tensor, settings: Loss) -> Tensor:
    """`target` is in [0, 1], with the shape of `logits`. `valid` is one channel of 1 or 0."""
    probability, target = torch.sigmoid(logits) * valid, target * valid
    weight = settings.bce_weight * valid
    if settings.focal_weight:
        focal = valid * (1 - settings.focal_alpha) + target * (2 * settings.focal_alpha - 1)
        if settings.focal_gamma:
            error = probability + target - 2 * probability * target  # 1 - p_t
            focal = focal * error.clamp_min(EPSILON) ** settings.focal_gamma
        weight = weight + settings.focal_weight * focal
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    entropy = (weight * entropy).sum() / (valid.sum().clamp_min(1) * logits.shape[1])
    return entropy + settings.dice_weight * _compute_dice_loss(probability, target, settings)


def _compute_dice_loss(probability: Tensor, target: Tensor, settings: Loss) -> Tensor:
    axes = (2, 3) if settings.dice_over == "image" else (0, 2, 3)
    sizes = probability.square() + target.square() if settings.dice_squared else probability + target
    overlap = 2 * (probability * target).sum(axes) + settings.dice_smoothing
    return 1 - (overlap / (sizes.sum(axes) + (settings.dice_smoothing or EPSILON))).mean()
