"""Pictures from decord, for people who must match older features. The clock and the sound are the default reader's."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import decord
import numpy as np

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media.picture import Orientation, needs_own_conversion
from avfeat.media.probe import frame_times
from avfeat.media.reader import Picture, Reader
from avfeat.media.skipping import Wanted


class DecordReader(Reader):
    def _pictures(self, wanted: Wanted) -> Iterator[Picture]:
        frame = self.first_frame
        self._readers: dict[tuple[int, int], Any] = {}  # by output size
        if self.scaler.pixel_aspect != 1 or needs_own_conversion(frame) or self.scaler.orientation != Orientation():
            raise _refusal("it is anamorphic, HDR, rotated or flipped")
        if "frame_cropping" in self.video.stream.codec_context.coded_side_data:
            raise _refusal("its container crops the picture")
        if self.video.container.format.name.startswith(("mpeg", "gif")):
            raise _refusal("decord cannot seek in this container")
        times = frame_times(self.path)
        full_size = self._open(frame.width, frame.height)
        theirs = full_size.get_frame_timestamp(range(len(full_size)))
        del full_size
        if len(theirs) != len(times) or not np.allclose(
            theirs[:, 0] - theirs[0, 0], times - times[0], atol=0.002, rtol=1e-6
        ):
            raise _refusal("it counts or times the frames wrongly")
        self._readers.clear()
        for number, seconds in enumerate(times.tolist()):
            yield Picture(self._on_clock(seconds), cache(partial(self._square, number)))
        self.video.skipper.wanted = lambda start, end: end == math.inf  # Only the last frame's length is still unknown.
        for _, last in self.video:
            if (last.width, last.height) != (frame.width, frame.height) or last.opaque:
                raise _refusal("its frame size or aspect changes")

    def _square(self, number: int, resize: Resize) -> np.ndarray:
        def scale(frame: Any, width: int, height: int) -> np.ndarray:
            try:
                return self._open(width, height)[number].asnumpy()
            except decord.DECORDError as error:
                raise _refusal(f"frame {number} does not decode") from error

        return self.scaler.square(self.first_frame, resize, scale)

    def _open(self, width: int, height: int) -> Any:
        if (width, height) not in self._readers:
            try:
                self._readers[width, height] = decord.VideoReader(
                    str(self.path), width=width, height=height, num_threads=1, fault_tol=0
                )
            except (decord.DECORDError, RuntimeError) as error:
                raise _refusal("it cannot open the file") from error
        return self._readers[width, height]


def _refusal(reason: str) -> VideoError:
    return VideoError(f"decord cannot read this right ({reason}); use the default, --decoder av")
