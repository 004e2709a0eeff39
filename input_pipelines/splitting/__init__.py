"""Dividing images between training and validation, so that no source is on both sides."""
