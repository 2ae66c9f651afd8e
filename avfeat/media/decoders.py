"""The readers that `--decoder` chooses between."""

from importlib.util import find_spec

import av
from av.codec.hwaccel import HWDevice

from avfeat.errors import AvfeatError
from avfeat.media.nvdec_reader import NvdecReader, no_gpu
from avfeat.media.reader import Reader


def reader_class(decoder: str) -> type[Reader]:
    if decoder == "decord":
        from avfeat.media.decord_reader import DecordReader

        return DecordReader
    return {"av": Reader, "nvdec": NvdecReader}[decoder]


def check_decoder(decoder: str, gpu: int = 0) -> None:
    """Stop before a run if this machine cannot use the decoder, so that no video is blamed."""
    if decoder == "decord" and not find_spec("decord"):
        raise AvfeatError("--decoder decord needs the extra: run `pip install '.[decord]'` in avfeat's folder.")
    if decoder == "nvdec":
        try:
            HWDevice("cuda", str(gpu))  # with a context of its own, since torch may hold the primary one
        except (av.FFmpegError, ValueError) as error:
            raise no_gpu(gpu) from error
