"""Files to `Example`s to padded batches, in NumPy and OpenCV."""
