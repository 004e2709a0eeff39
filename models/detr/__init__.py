"""DETR (Carion et al., 2020): detection as set prediction with a transformer."""
