"""Layers, backbones and each method's network, targets, loss and decoding, in pure JAX."""
