import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Literal

import avfeat
from avfeat.backbones.downloads import prepare_hub
from avfeat.backbones.weights import cached_path, find_checkpoint
from avfeat.cards import BackboneCard, built_in
from avfeat.engines.devices import has_nvidia_driver, missing_kernels, usable_cores
from avfeat.engines.graph_files import damaged_graphs
from avfeat.engines.openvino import has_bf16, has_openvino, import_openvino
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir

_LIBRARIES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "av": "av",
    "h5py": "h5py",
    "open_clip": "open-clip-torch",
    "transformers": "transformers",
}
_EXTRAS = {"decord": "decord", "otio": "opentimelineio", "ray": "ray"}
_CACHES = {"weights": "checkpoints", "graphs": "converted networks", "features": "features computed outside a store"}
_LEAST_FREE_BYTES = 3e9


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "note", "problem"]
    detail: str
    remedy: str = ""


def doctor() -> list[Finding]:
    """Check the installation, and say how to fix each problem."""
    findings = [
        Finding("avfeat", "ok", f"{avfeat.__version__} on Python {platform.python_version()}, {platform.platform()}")
    ]
    for subject, check in (
        ("libraries", _libraries),
        ("decoder", _decoder),
        ("devices", _devices),
        ("engine", _engine),
        ("cache", _caches),
        ("weights", _weights),
    ):
        try:
            findings.extend(check())
        except Exception as error:  # A broken installation is what this command is for.
            findings.append(
                Finding(subject, "problem", f"{type(error).__name__}: {error}", "reinstall avfeat in a new venv")
            )
    return findings


def _libraries() -> Iterator[Finding]:
    prepare_hub()
    for module, package in _LIBRARIES.items():
        try:
            import_module(module)
            yield Finding(package, "ok", metadata.version(package))
        except Exception as error:
            yield Finding(package, "problem", f"does not import: {error}", f"pip install --force-reinstall {package}")
    for extra, package in _EXTRAS.items():
        try:
            yield Finding(package, "ok", metadata.version(package))
        except metadata.PackageNotFoundError:
            yield Finding(package, "note", "optional, not installed", f"pip install '.[{extra}]' in avfeat's folder")


def _decoder() -> Iterator[Finding]:
    import av

    if absent := {"h264", "hevc", "vp9", "libdav1d", "libx264", "aac"} - av.codecs_available:
        yield Finding(
            "decoder",
            "problem",
            f"FFmpeg lacks {', '.join(sorted(absent))}",
            "pip install --force-reinstall --only-binary av av",
        )
    else:
        yield Finding("decoder", "ok", f"PyAV with FFmpeg {av.ffmpeg_version_info}: H.264, HEVC, VP9, AV1")


def _devices() -> Iterator[Finding]:
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if not gpus and has_nvidia_driver() and shutil.which("nvidia-smi"):
        detail = "an NVIDIA driver is here, but torch sees no GPU"
        yield Finding("devices", "problem", detail, "install the torch build that matches `nvidia-smi`")
    names = ["mps"] if torch.backends.mps.is_available() else []
    for gpu in gpus:
        if problem := missing_kernels(gpu):
            yield Finding("devices", "problem", problem, "install a torch build that has them, from pytorch.org")
        else:
            names.append(f"{gpu} ({torch.cuda.get_device_name(gpu)})")
    yield Finding("devices", "ok", f"{', '.join(names or ['cpu'])}; {usable_cores()} cores")


def _engine() -> Iterator[Finding]:
    if not has_openvino():
        remedy = "pip install openvino, if it exists for this machine"
        yield Finding("CPU engine", "note", "eager torch, which is slower", remedy)
        return
    precision = "bf16 where it is faithful" if has_bf16() else "fp32"
    yield Finding("CPU engine", "ok", f"OpenVINO {import_openvino().__version__}, {precision}, telemetry off")
    for path in damaged_graphs():
        yield Finding("cache", "problem", f"{path} is damaged", "delete it, or let its next use convert it again")


def _caches() -> Iterator[Finding]:
    root = cache_dir()
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < _LEAST_FREE_BYTES or not existing.is_dir() or not os.access(existing, os.W_OK):
        yield Finding(
            "cache", "problem", f"{root} is nearly full or cannot be written", "set AVFEAT_CACHE to another folder"
        )
    for name, holds in _CACHES.items():
        size = sum(path.stat().st_size for path in (root / name).rglob("*") if path.is_file())
        yield Finding("cache", "ok", f"{size / 1e9:.2f} GB of {holds} in {root / name}")


def _weights() -> Iterator[Finding]:
    for name, card in built_in(BackboneCard).items():
        if not card.weights.file:
            continue
        if not cached_path(card).exists():
            how = f"`avfeat weights {name}` fetches it now"
            if card.weights.by_hand:
                how = f"get it from {card.weights.by_hand}"
            yield Finding(f"{name} weights", "note", "not here", how)
            continue
        try:
            yield Finding(f"{name} weights", "ok", f"SHA-256 {find_checkpoint(card).sha256[:12]}")
        except AvfeatError as error:
            yield Finding(f"{name} weights", "problem", str(error), f"delete it, then run `avfeat weights {name}`")
