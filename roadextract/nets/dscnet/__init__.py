"""DSC-Net: parallel Swin and convolutional encoders, with a U-Net decoder."""
