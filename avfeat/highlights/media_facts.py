"""What a reel's writers need to know about its files, and the size and rate that follow."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from avfeat.console import printable
from avfeat.errors import UsageError
from avfeat.highlights.cuts import Cut, Sources
from avfeat.media.footage import Footage, FrameClock
from avfeat.media.selection import streams_of
from avfeat.media.timecode import Timecode, start_timecode

_LONGEST_SIDE, _FASTEST = 1920, 60
USUAL_RATES = [
    *(Fraction(frames * 1000, 1001) for frames in (24, 30, 48, 60)),
    *map(Fraction, (24, 25, 30, 48, 50, 60)),
]
_SHAPES = [Fraction(shape) for shape in ("9/16", "3/4", "1", "4/3", "16/9", "12/5")]
_LARGEST_RATIO_TERM = 32  # 9:16 and 32:9 are shapes; 1280:720 is a size.


@dataclass(frozen=True)
class MediaFacts:
    name: str  # the file's, on one line
    url: str
    size: tuple[Fraction, Fraction]  # as displayed
    clock: FrameClock
    seconds: float  # by its header
    timecode: Timecode | None  # of its first frame
    channels: tuple[int, ...]  # of each audio track

    @property
    def rate(self) -> Fraction:
        return self.clock.rate

    @property
    def shape(self) -> Fraction:
        """The usual aspect that is nearest to its own, so that 854x480 and 1920x1080 have the same."""
        return min(_SHAPES, key=lambda shape: abs(math.log(self.size[0] / self.size[1] / shape)))

    @classmethod
    def of(cls, footage: Footage, seconds: float) -> "MediaFacts":
        """The size is that at `seconds`, since broadcasts and calls change theirs as they go."""
        may_change = footage.video.container.format.name.startswith(("mpeg", "matroska", "flv"))
        (frame,) = footage.frames_at([seconds]) if may_change else [footage.first_frame]
        audio = streams_of(footage.video.container, "audio")
        return cls(
            name=one_line(footage.path.name),
            url=footage.path.as_uri() if isinstance(footage.path, Path) else str(footage.path),
            size=footage.scaler.display_size(frame),
            clock=footage.clock,
            seconds=footage.header_seconds,
            timecode=start_timecode(footage),
            channels=tuple(stream.codec_context.layout.nb_channels for stream in audio if stream.codec_context),
        )


Media = Mapping[str, MediaFacts]  # by the cuts' `source`


def media_of(cuts: Sequence[Cut], sources: Sources) -> Media:
    longest = {cut.source: cut for cut in sorted(cuts, key=lambda cut: round(cut.seconds, 3))}
    in_order = (longest[source] for source in dict.fromkeys(cut.source for cut in cuts))
    return {cut.source: MediaFacts.of(sources.open(cut), cut.start) for cut in in_order}


def main_media(cuts: Sequence[Cut], media: Media) -> MediaFacts:
    """A file in the shape that fills most of the reel, and among those, in the size and rate that fill most.

    Larger footage counts for more, by its short side, since it loses more by being shrunk.
    """
    shapes: Counter[Fraction] = Counter()
    formats: Counter[tuple] = Counter()
    for cut in cuts:
        facts, milliseconds = media[cut.source], round(1000 * cut.seconds)
        shapes[facts.shape] += milliseconds
        formats[facts.size, facts.rate] += milliseconds * round(min(facts.size))
    shape = shapes.most_common(1)[0][0]
    in_shape = (media[cut.source] for cut in cuts if media[cut.source].shape == shape)
    return max(in_shape, key=lambda facts: formats[facts.size, facts.rate])


def playable_rate(rate: Fraction) -> Fraction:
    """The footage's own rate if editing programs and video sites know it, and otherwise one that they do."""
    if rate in USUAL_RATES:
        return rate
    if rate < 30:
        return Fraction(next((usual for usual in (24, 25) if usual % rate == 0 and 30 % rate), 30))
    if rate > _FASTEST:
        return Fraction(60000, 1001) if rate.denominator == 1001 else Fraction(50 if rate % 25 == 0 else 60)
    return min(USUAL_RATES, key=lambda usual: abs(usual - rate))


@dataclass(frozen=True)
class SizeChoice:
    """`--size`: exact pixels, a shape, or neither."""

    pixels: tuple[int, int] | None = None
    aspect: float | None = None

    @classmethod
    def parse(cls, text: str | None) -> "SizeChoice":
        if not text:
            return cls()
        if match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([xX\u00d7:/])\s*(\d+(?:\.\d+)?)", text.strip()):
            width, height = float(match[1]), float(match[3])
            is_shape = min(width, height) < 16 or (match[2] in ":/" and max(width, height) <= _LARGEST_RATIO_TERM)
            if is_shape and height and 1 / 8 <= width / height <= 8:
                return cls(aspect=width / height)
            if all(16 <= side <= 8192 and side % 2 == 0 for side in (width, height)):
                return cls(pixels=(int(width), int(height)))
        raise UsageError(
            f"--size takes a shape such as 9:16, or even numbers from 16 to 8192 such as 1280x720; got {text!r}."
        )

    def for_footage(self, size: tuple[Fraction, Fraction], longest_side: int = _LONGEST_SIDE) -> tuple[int, int]:
        """A shape keeps the footage's short side, so 1920x1080 in 9:16 is 1080x1920."""
        if self.pixels:
            return self.pixels
        width, height = map(float, size)
        if self.aspect:
            short_side = min(width, height)
            width, height = short_side * max(self.aspect, 1), short_side / min(self.aspect, 1)
        shrink = min(longest_side / max(width, height), 1.0)
        return max(2 * round(width * shrink / 2), 2), max(2 * round(height * shrink / 2), 2)


def one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())
