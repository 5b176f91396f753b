"""Parameter count, compute and peak memory of a network."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_gmac(network: nn.Module, window_px: int = 512) -> float:
    """Billions of multiply-adds in the convolutions and matrix products of one window."""
    device = next(network.parameters()).device
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, window_px, window_px, device=device))
    return counter.get_total_flops() / 2e9


@torch.no_grad()
def measure_peak_memory_mb(network: nn.Module, window_px: int = 512) -> float | None:
    """Measure the peak memory of the weights and one window's tensors. Returns None except on CUDA."""
    device = next(network.eval().parameters()).device
    if device.type != "cuda":
        return None
    window = torch.zeros(1, 3, window_px, window_px, device=device)
    tensors = [window, *network.state_dict().values()]
    baseline_bytes = torch.cuda.memory_allocated(device) - sum(tensor.nbytes for tensor in tensors)
    torch.cuda.reset_peak_memory_stats(device)
    network(window)
    return (torch.cuda.max_memory_allocated(device) - baseline_bytes) / 2**20
