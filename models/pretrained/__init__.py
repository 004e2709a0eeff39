"""Pretrained weights: the hub, and a converter for each family of networks."""
