"""Readers of transcribed images."""
