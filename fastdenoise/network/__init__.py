"""A small CNN, independent of any backend: architecture, pretrained weights, losses and training."""
