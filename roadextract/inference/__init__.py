"""Windows, views, blending and the engines that run a network."""
