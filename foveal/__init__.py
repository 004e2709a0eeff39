"""Foveal: one JAX trainer for vision tasks."""

__version__ = "0.1.0"
