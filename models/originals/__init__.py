"""Converters for the weights that the original programs save: GG-CNN's, ChainerCV's and SEE's."""
