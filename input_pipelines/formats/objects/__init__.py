"""Readers of object annotations, for detection and, given outlines, for segmentation."""
