"""A head that finds the keypoints in each of a detector's boxes."""
