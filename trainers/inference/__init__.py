"""Test time: batching, flips and scales, sliding windows, and NMS."""
