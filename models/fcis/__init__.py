"""FCIS (Li et al., 2017). Boxes are (x0, y0, x1, y1) in the network's pixels.

Apart from the network, every function is for one image, and is vmapped over the batch.
"""
