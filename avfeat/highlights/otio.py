"""Cuts as an OpenTimelineIO timeline."""

from collections.abc import Sequence
from typing import Any

from avfeat.errors import AvfeatError
from avfeat.highlights.cuts import Cut
from avfeat.highlights.media_facts import Media, MediaFacts, main_media, one_line

try:
    import opentimelineio as otio
    from opentimelineio.opentime import RationalTime, TimeRange
except ImportError as error:
    raise AvfeatError(
        ".otio files need the extra: run `pip install '.[otio]'` in avfeat's folder. .xml and .edl need none."
    ) from error


def otio_text(cuts: Sequence[Cut], media: Media, title: str) -> str:
    """One picture track, and one sound track for each of a source's. Times are in each source's own frames."""
    picture = otio.schema.Track("V", kind="Video")
    most_tracks = max(len(facts.channels) for facts in media.values())
    sounds = [otio.schema.Track(f"A{number + 1}", kind="Audio") for number in range(max(most_tracks, 1))]
    for cut in cuts:
        facts = media[cut.source]
        picture.append(clip := _clip(cut, facts))
        for number, track in enumerate(sounds):
            if number < len(facts.channels):
                track.append(_clip(cut, facts, {"avfeat": {"audio_track": number + 1}}))
            else:
                track.append(otio.schema.Gap(duration=clip.duration()))
    start = RationalTime(0, float(main_media(cuts, media).rate))
    return otio.core.serialize_json_to_string(otio.schema.Timeline(one_line(title), [picture, *sounds], start))


def _clip(cut: Cut, facts: MediaFacts, metadata: dict[str, Any] | None = None) -> Any:
    rate, origin = float(facts.rate), facts.timecode.frames if facts.timecode else 0
    first, frames = facts.clock.frame_number(cut.start), cut.frames(facts.rate)
    whole = TimeRange(RationalTime(origin, rate), RationalTime(max(round(facts.seconds * rate), first + frames), rate))
    used = TimeRange(RationalTime(origin + first, rate), RationalTime(frames, rate))
    return otio.schema.Clip(facts.name, otio.schema.ExternalReference(facts.url, whole), used, metadata or {})
