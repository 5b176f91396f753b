"""DSWFNet: a spatial and a wavelet branch, joined by cross-attention."""
