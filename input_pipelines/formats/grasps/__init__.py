"""Readers of the grasp data sets."""
