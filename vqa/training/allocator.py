"""Has the C library keep freed memory for the next step."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_MAX = -4
_KEPT_BYTES = 2**30


def reuse_freed_memory() -> None:
    """glibc maps each large tensor afresh, and a CPU then spends a tenth of a step on page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
