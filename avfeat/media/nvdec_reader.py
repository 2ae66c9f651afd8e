"""Pictures from an NVIDIA GPU's video decoder."""

from functools import cache
from typing import Any

import av
from av.codec.hwaccel import HWAccel, HWDevice

from avfeat.errors import AvfeatError
from avfeat.media.reader import Reader

_SHARED_CONTEXT: dict[str, object] = {"primary_ctx": "1"}  # Otherwise FFmpeg makes a CUDA context for every file.


class NvdecReader(Reader):
    """Decodes on the GPU those codecs that it can, and the rest as usual. Frames come back to the CPU."""

    def _container_options(self) -> dict[str, Any]:
        return {"hwaccel": acceleration(self.gpu, stay_on_gpu=False)}


def acceleration(gpu: int, stay_on_gpu: bool) -> HWAccel:
    open_gpu(gpu)
    options = dict(_SHARED_CONTEXT)
    return HWAccel("cuda", str(gpu), allow_software_fallback=True, options=options, is_hw_owned=stay_on_gpu)


@cache
def open_gpu(index: int) -> HWDevice:
    """Keeps the GPU's context alive from one file to the next. A failure is the machine's, not a video's."""
    try:
        return HWDevice("cuda", str(index), dict(_SHARED_CONTEXT))
    except (av.FFmpegError, ValueError) as error:
        raise no_gpu(index) from error


def no_gpu(index: int) -> AvfeatError:
    return AvfeatError(
        f"--decoder nvdec cannot open NVIDIA GPU {index}. Check the driver with nvidia-smi, or use --decoder av."
    )
