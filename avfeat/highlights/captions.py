"""What is said in a reel, on the reel's own clock."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from avfeat.highlights.cuts import Cut
from avfeat.highlights.speech import Listener
from avfeat.observer import Progress
from avfeat.store import Event
from avfeat.subtitles import captions


def reel_captions(cuts: Sequence[Cut], rate: Fraction, listener: Listener) -> list[Event]:
    """No caption stays on screen past the end of its cut."""
    found, frames = [], 0
    with Progress("Captioning", len(cuts)) as progress:
        for number, cut in enumerate(cuts, 1):
            start, end = float(frames / rate), float((frames + cut.frames(rate)) / rate)
            for caption in captions(listener.words_in(cut)):
                shown = max(caption.start - cut.start + start, start), min(caption.end - cut.start + start, end)
                if shown[0] < shown[1]:
                    found.append(replace(caption, start=shown[0], end=shown[1]))
            frames += cut.frames(rate)
            progress.update(number, f"{number}/{len(cuts)} cuts")
    return found
