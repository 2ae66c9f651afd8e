"""Choosing a device, without importing torch where no GPU can be."""

import ctypes
import math
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from avfeat.errors import AvfeatError, UsageError


def resolve_devices(device: str = "auto") -> list[str]:
    """`auto` and `cuda` mean every GPU of the machine."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if device == "cpu" or (device == "auto" and not _may_have_gpu()):
        return ["cpu"]
    import torch

    found = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    found += ["mps"] if torch.backends.mps.is_available() else []
    if device == "auto":
        return found or ["cpu"]
    if not (chosen := [name for name in found if device in (name, name.partition(":")[0])]):
        raise AvfeatError(f"There is no device {device}; torch sees {', '.join(['cpu', *found])}. Run `avfeat doctor`.")
    return chosen


def usable_cores() -> int:
    """The cores that this process may really use, under its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _may_have_gpu() -> bool:
    return has_nvidia_driver() or (sys.platform == "darwin" and platform.machine() == "arm64")
