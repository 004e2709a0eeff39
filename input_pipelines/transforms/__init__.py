"""Augmentation and preprocessing: from an `Example` to a sample of fixed shape."""
