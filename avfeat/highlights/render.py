"""From cuts to one MP4."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from itertools import accumulate, groupby, islice, pairwise
from pathlib import Path

import av
import numpy as np

from avfeat.engines.devices import usable_cores
from avfeat.highlights.spans import Cut
from avfeat.media.encoding import SAMPLE_RATE, Encoder
from avfeat.media.footage import Footage
from avfeat.observer import Progress

_LONGEST_SIDE, _SLOWEST, _FASTEST = 1920, 10, 60
_FADE_SAMPLES = SAMPLE_RATE // 200  # 5 ms at each cut, so that the sound does not click
_BATCH, _BATCHES_AHEAD = 8, 3  # of frames and blocks of sound


def main_format(cuts: Sequence[Cut]) -> tuple[tuple[int, int], Fraction]:
    """The size and rate of the footage that fills most of the reel, within 1920 pixels and 10 to 60 fps."""
    seconds: Counter[tuple[tuple[Fraction, Fraction], Fraction]] = Counter()
    for source, own in groupby(cuts, key=lambda cut: cut.source):
        with Footage(Path(source)) as footage:
            seconds[footage.scaler.display_size(footage.first_frame), footage.rate] += round(
                1000 * sum(cut.seconds for cut in own)
            )
    size, rate = seconds.most_common(1)[0][0]
    shrink = min(_LONGEST_SIDE / float(max(size)), 1.0)
    width, height = (max(2 * round(side * shrink / 2), 2) for side in size)
    return (width, height), rate if _SLOWEST <= rate <= _FASTEST else Fraction(60 if rate > _FASTEST else 30)


def frame_counts(cuts: Sequence[Cut], rate: Fraction) -> list[int]:
    """Each cut's length in frames, rounded so that the errors do not add up."""
    edges = [round(seconds * rate) for seconds in accumulate((cut.seconds for cut in cuts), initial=0.0)]
    return [max(end - start, 1) for start, end in pairwise(edges)]


def render(cuts: Sequence[Cut], path: Path, size: tuple[int, int], rate: Fraction) -> None:
    """One thread decodes and scales, a few frames ahead of the encoder."""
    counts = frame_counts(cuts, rate)
    with (
        Encoder(path, size, rate) as encoder,
        Progress("Rendering", sum(counts)) as progress,
        closing(_material(cuts, counts, encoder)) as material,  # type: ignore[type-var]
        ThreadPoolExecutor(1) as reader,
    ):
        ahead = deque(reader.submit(list, islice(material, _BATCH)) for _ in range(_BATCHES_AHEAD))
        while items := ahead.popleft().result():
            for item in items:
                if isinstance(item, np.ndarray):
                    encoder.add_sound(item)
                else:
                    encoder.add_frame(item)
            progress.update(encoder.frames, f"{float(encoder.frames / rate):.0f} s")
            ahead.append(reader.submit(list, islice(material, _BATCH)))


def _material(cuts: Sequence[Cut], counts: Sequence[int], encoder: Encoder) -> Iterator[av.VideoFrame | np.ndarray]:
    rate, frames = float(encoder.rate), 0
    for source, own in groupby(zip(cuts, counts, strict=True), key=lambda pair: pair[0].source):
        with Footage(Path(source), usable_cores() // 3) as footage:  # Encoding is most of the work.
            for cut, count in own:
                samples = round((frames + count) * SAMPLE_RATE / rate) - round(frames * SAMPLE_RATE / rate)
                sound, heard = footage.sound(cut.start, samples, SAMPLE_RATE), 0
                last = fitted = None
                for number, frame in enumerate(footage.frames_at(cut.start + n / rate for n in range(count)), 1):
                    if frame is not last or fitted is None:
                        last, fitted = frame, encoder.fit(frame, footage.scaler)
                    yield fitted
                    while heard < (samples if number == count else number / rate * SAMPLE_RATE):
                        block = next(sound)
                        place = heard + np.arange(block.shape[1])
                        yield block * np.minimum(np.minimum(place, samples - place) / _FADE_SAMPLES, 1).astype(
                            np.float32
                        )
                        heard += block.shape[1]
                frames += count
