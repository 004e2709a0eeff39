"""Readers of images with class masks."""
