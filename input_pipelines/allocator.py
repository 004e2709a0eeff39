"""Tuning glibc's malloc for processes that keep freeing and allocating large buffers."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory, so that each step does not page-fault its buffers in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never trim: large steps exceed any finite threshold.
        mallopt(_M_ARENA_MAX, 1)
