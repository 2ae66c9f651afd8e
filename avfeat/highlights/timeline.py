"""Cuts for editing programs, as OpenTimelineIO or a CMX 3600 EDL."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from avfeat.console import printable
from avfeat.highlights.render import frame_counts
from avfeat.highlights.spans import Cut
from avfeat.media.footage import Footage
from avfeat.media.timecode import start_timecode


def write_timeline(cuts: Sequence[Cut], path: Path, name: str, rate: Fraction) -> None:
    """Source times count from each camera's start timecode. An EDL has one rate, which must be one of SMPTE's."""
    edl = path.suffix.lower() == ".edl"
    fps = RationalTime.nearest_smpte_timecode_rate(float(rate)) if edl else float(rate)
    picture, sound = otio.schema.Track("V", kind="Video"), otio.schema.Track("A", kind="Audio")
    for cut, frames in zip(cuts, frame_counts(cuts, Fraction(fps)), strict=True):
        with Footage(Path(cut.source)) as footage:
            origin, has_audio = _origin(footage, fps if edl else float(footage.rate)), footage.has_audio
        length = RationalTime(frames, fps)
        used = TimeRange(origin + RationalTime(round(cut.start * origin.rate), origin.rate), length)
        for track in (picture, sound):
            reference = otio.schema.ExternalReference(Path(cut.source).as_uri())
            clip = otio.schema.Clip(_one_line(Path(cut.source).name), reference, used)
            track.append(clip if track is picture or has_audio else otio.schema.Gap(duration=length))
    name = f"{name} at {fps:.5g} fps" if edl else name  # An EDL has no field for its rate, and importers ask.
    timeline = otio.schema.Timeline(_one_line(name), [picture] if edl else [picture, sound], RationalTime(0, fps))
    if edl:
        text = otio.adapters.write_to_string(timeline, "cmx_3600", rate=fps)
        # The adapter writes picture events only; B means picture and sound.
        lines = (line.replace(" V     C ", " B     C ", 1) if line[:1].isdigit() else line for line in text.split("\n"))
        path.write_text("\n".join(lines), "utf-8")
    else:
        path.write_text(otio.adapters.write_to_string(timeline, "otio_json"), "utf-8")


def _origin(footage: Footage, fps: float) -> RationalTime:
    with suppress(ValueError):
        if timecode := str(start_timecode(footage) or ""):
            own = RationalTime.from_timecode(timecode, RationalTime.nearest_smpte_timecode_rate(float(footage.rate)))
            # Timecode counts whole frames a second.
            return RationalTime(round(own.value * round(fps) / round(own.rate)), fps)
    return RationalTime(0, fps)


def _one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())
