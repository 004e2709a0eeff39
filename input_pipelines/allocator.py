"""Tuning glibc's malloc for processes that keep freeing and allocating large buffers."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGE_BYTES, _MAPPINGS = 32 * 2**20, 65536  # glibc's own limits.


def keep_freed_memory(large_buffers: bool = True) -> None:
    """Makes glibc keep freed memory, so that each step does not page-fault its buffers in again.

    Small allocations split the kept space, so the heap may grow to several times a step's buffer.
    Without `large_buffers`, those go back to the system, which costs time and lowers the peak.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0 if large_buffers else _MAPPINGS)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never trim: large steps exceed any finite threshold.
        mallopt(_M_ARENA_MAX, 1)
