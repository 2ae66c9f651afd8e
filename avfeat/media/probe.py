"""Facts about a file that need no decoding."""

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.media.container import open_container, packets, read_only
from avfeat.media.selection import main_stream
from avfeat.storage import Location


def frame_times(path: Location) -> np.ndarray:
    """When each frame is shown, in the file's own seconds."""
    with open_container(path) as container:
        if not (stream := main_stream(container, "video")):
            raise VideoError("it has no picture")
        read_only(container, stream.index)
        shown = (packet for packet in packets(container, stream) if not packet.is_discard)
        stamps = (packet.dts if packet.pts is None else packet.pts for packet in shown)
        return np.sort([stamp for stamp in stamps if stamp is not None]) * float(stream.time_base)


def frame_rate(path: Location) -> float | None:
    """The mean rate, measured from timestamps; None for a file that extraction will report."""
    try:
        times = frame_times(path)
    except (VideoError, av.FFmpegError):
        return None
    return round((len(times) - 1) / float(np.ptp(times)), 6) if len(times) and np.ptp(times) else None


def rough_seconds(container: av.container.InputContainer, size: int) -> float:
    """The header's length, for estimates only. Where that is absent or absurd, a guess from the file's size."""
    stated = (container.duration or 0) / av.time_base
    return stated if 0 < stated < size / 200 else size / 250_000


def rough_file_seconds(path: Location) -> float:
    try:
        with open_container(path) as container:
            return rough_seconds(container, path.stat().st_size)
    except (VideoError, OSError):
        return 0.0
