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
from avfeat.observer import note


def resolve_devices(device: str = "auto") -> list[str]:
    """`auto` and `cuda` mean every GPU of the machine that torch can use."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if device == "cpu" or (device == "auto" and not _may_have_gpu()):
        return ["cpu"]
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if torch.backends.mps.is_available():
        gpus.append("mps")
    asked = [name for name in gpus if device in ("auto", name, name.partition(":")[0])]
    if not asked and device != "auto":
        raise AvfeatError(f"There is no device {device}; torch sees {', '.join(['cpu', *gpus])}. Run `avfeat doctor`.")
    problems = {name: problem for name in asked if (problem := missing_kernels(name))}
    usable = [name for name in asked if name not in problems]
    if not usable and device != "auto":
        raise AvfeatError(f"{problems[asked[0]]}. Install a torch build that has them, or pass --device cpu.")
    for problem in problems.values():
        note(f"{problem}, so it is not used.")
    return usable or ["cpu"]


def missing_kernels(device: str) -> str | None:
    """Says so if the installed torch was not built for this GPU. It would fail there only at its first kernel."""
    import torch

    if not device.startswith("cuda"):
        return None
    major, minor = torch.cuda.get_device_capability(device)
    builds = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    if not any(builds):  # ROCm names its builds in another way.
        return None
    for build in filter(None, builds):
        # Machine code (sm) serves later cards of the same generation. PTX (compute) serves every later card.
        built_for = int(build[2]), int(build[3])
        if built_for <= (major, minor) and (build[1] == "compute" or built_for[0] == major):
            return None
    name = torch.cuda.get_device_name(device)
    return f"torch {torch.__version__} has no kernels for {device} ({name}, compute capability {major}.{minor})"


def usable_cores() -> int:
    """The cores that this process may really use, under its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        with suppress(OSError, ValueError):  # no such file, or no quota ("max")
            text = " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files)
            quota, period = map(int, text.split())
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
