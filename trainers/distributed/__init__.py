"""Distributed training: process set-up, the device mesh, and communication between hosts."""
