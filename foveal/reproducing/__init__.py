"""The `reproduce` command: whether a published recipe gives its published score."""
