"""Depth images and grasp rectangles. Points are (x, y), and whole numbers are pixel centres."""
