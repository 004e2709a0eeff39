"""Trunks that map images `[N, H, W, 3]` to features at strides 4, 8, 16 and 32."""
