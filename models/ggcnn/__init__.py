"""Grasp networks (GG-CNN and its kin), their loss, and the decoding of their maps."""
