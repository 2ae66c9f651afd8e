"""From cuts to one MP4."""

import shutil
import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.files import replacing, sweep, writing
from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.media_facts import MediaFacts, SizeChoice, playable_rate
from avfeat.media.container import open_container
from avfeat.media.encoding import SAMPLE_RATE, X264, Encoder
from avfeat.media.fitting import Fitter
from avfeat.media.footage import Footage
from avfeat.media.loudness import levelled
from avfeat.observer import Progress
from avfeat.store import Event

_FADE_SAMPLES = SAMPLE_RATE // 200  # 5 ms at each cut, so that the sound does not click
_AROUND_SECONDS = 8.0  # on each side of a cut, to tell a pause from a quiet recording
_BATCH, _BATCHES_AHEAD = 8, 3  # of frames and blocks of sound
_BEFORE_THE_END = 0.002  # seconds; the frame at a cut's very end may belong to the next shot
_COMMENT = "Cut by avfeat"
_PREVIEW_PIXELS, _PREVIEW_RATE = 640, 30
_PREVIEW_X264 = {"preset": "ultrafast", "crf": "26"}


@dataclass(frozen=True)
class Format:
    size: tuple[int, int]
    rate: Fraction
    crop: bool = False  # fill the frame, instead of fitting between black bars
    preview: bool = False  # encode quickly, and leave the loudness as it is


def render(
    cuts: Sequence[Cut], path: Path, format: Format, sources: Sources, captions: Sequence[Event] | None = None
) -> None:
    """The work goes into a file with no name, so that a killed process leaves nothing behind."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep(path.parent)
        with tempfile.TemporaryFile(dir=path.parent) as scratch:
            frames = sum(cut.frames(format.rate) for cut in cuts)
            x264 = _PREVIEW_X264 if format.preview else X264
            with Encoder(scratch, format.size, format.rate, frames, x264, captions, _COMMENT) as encoder:
                _encode(_material(cuts, format, sources), encoder, frames)
            scratch.seek(0)
            with replacing(path) as temporary, temporary.open("wb") as file:
                shutil.copyfileobj(scratch, file)


def render_preview(cut: Cut, path: Path) -> None:
    """A small MP4 of one span that any browser plays, made quickly. Its time zero is the cut's start."""
    with Sources(threads=2) as sources:
        facts = MediaFacts.of(sources.open(cut), cut.start)
        size, rate = SizeChoice().for_footage(facts.size, _PREVIEW_PIXELS), playable_rate(facts.rate)
        render([cut], path, Format(size, rate / 2 if rate > _PREVIEW_RATE else rate, preview=True), sources)


def is_reel(path: Path) -> bool:
    """Whether `render` wrote this file."""
    try:
        with open_container(path) as container:
            return container.metadata.get("comment") == _COMMENT
    except VideoError:
        return False


def _encode(material: Generator[Any, None, None], encoder: Encoder, frames: int) -> None:
    """One thread decodes and scales, a few frames ahead of the encoder."""

    def next_batch() -> list[Any]:
        return list(islice(material, _BATCH))

    with Progress("Rendering", frames) as progress, closing(material), ThreadPoolExecutor(1) as reader:
        ahead = deque(reader.submit(next_batch) for _ in range(_BATCHES_AHEAD))
        while items := ahead.popleft().result():
            for item in items:
                if isinstance(item, np.ndarray):
                    encoder.add_sound(item)
                else:
                    encoder.add_frame(item)
            progress.update(encoder.frames, f"{float(encoder.frames / encoder.rate):.0f} s")
            ahead.append(reader.submit(next_batch))


def _material(cuts: Sequence[Cut], format: Format, sources: Sources) -> Generator[Any, None, None]:
    """Frames, and blocks of sound that keep pace with them."""
    fitter, samples_per_frame, frames = Fitter(format.size, format.crop), SAMPLE_RATE / format.rate, 0
    for cut in cuts:
        footage, count = sources.open(cut), cut.frames(format.rate)
        samples = round((frames + count) * samples_per_frame) - round(frames * samples_per_frame)
        sound, heard = _sound(footage, cut, samples, level=not format.preview), 0
        for number, frame in enumerate(_frames(footage, cut, format.rate, fitter), 1):
            yield frame
            while heard < (samples if number == count else number * samples_per_frame):
                yield (block := next(sound))
                heard += block.shape[1]
        frames += count


def _frames(footage: Footage, cut: Cut, rate: Fraction, fitter: Fitter) -> Iterator[av.VideoFrame]:
    latest = max(cut.end - _BEFORE_THE_END, cut.start)
    last = fitted = None
    for frame in footage.frames_at(min(cut.start + number / rate, latest) for number in range(cut.frames(rate))):
        if frame is not last or fitted is None:
            last, fitted = frame, fitter.fit(frame, footage.scaler)
        yield fitted


def _sound(footage: Footage, cut: Cut, samples: int, level: bool) -> Iterator[np.ndarray]:
    read, done = partial(footage.sound, cut.start, samples, SAMPLE_RATE), 0
    around = round(2 * _AROUND_SECONDS * SAMPLE_RATE) + samples
    read_around = partial(footage.sound, max(cut.start - _AROUND_SECONDS, 0.0), around, SAMPLE_RATE)
    for block in levelled(read, read_around, SAMPLE_RATE) if level and footage.has_audio else read():
        place = done + np.arange(block.shape[1])
        yield block * np.minimum(np.minimum(place, samples - place) / _FADE_SAMPLES, 1).astype(np.float32)
        done += block.shape[1]
