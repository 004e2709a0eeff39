"""Text recognition: SEE (Bartz, Yang and Meinel, 2018) and a CTC line recogniser.

A crop is an affine matrix `[2, 3]` from its own (u, v, 1) to the image's (x, y). Coordinates run
from -1 to 1, between the centres of the outermost pixels.
"""
