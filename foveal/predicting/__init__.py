"""The `predict` command: finding its inputs, and writing and summing up its outputs."""
