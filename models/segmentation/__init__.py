"""Semantic segmentation: U-Net, DeepLabV3+ and PP-LiteSeg, and their losses."""
