"""What a process needs when it was forked from one that has used Vulkan."""

import ctypes

FORKED = (
    "this process was forked after its parent began to use Vulkan, which does not survive a fork; start it with "
    "multiprocessing's 'spawn' method, and make its sessions there"
)


def skip_inherited_exit_handlers() -> None:
    """A driver's handler may crash on threads that the child lacks, or close the parent's connection to the GPU.

    C's handlers run newest first, and after Python's. So these two flush the files and end the process, with its
    status, just before the inherited ones would run. Only glibc can pass the status on.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)
