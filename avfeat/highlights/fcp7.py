"""Cuts as Final Cut Pro 7 XML (xmeml), which Premiere and Resolve import."""

import math
from collections.abc import Sequence
from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from avfeat.highlights.cuts import Cut
from avfeat.highlights.media_facts import Media, MediaFacts, main_media, one_line, playable_rate
from avfeat.media.timecode import Timecode, base_of

_SAMPLE_RATE, _SAMPLE_BITS = 48_000, 16


def fcp7_text(cuts: Sequence[Cut], media: Media, title: str, size: tuple[int, int]) -> str:
    """One picture track, and one sound track for each of a source's channels, linked cut by cut."""
    rate = playable_rate(main_media(cuts, media).rate)
    if rate.denominator not in (1, 1001):  # The format knows only whole and NTSC rates.
        rate = Fraction(base_of(rate))
    root = Element("xmeml", version="5")
    sequence = SubElement(root, "sequence", id="sequence-1")
    _add(sequence, name=one_line(title), duration=sum(cut.frames(rate) for cut in cuts))
    _add_rate(sequence, rate)
    _add_timecode(sequence, Timecode(0, base_of(rate)), rate)
    contents = SubElement(sequence, "media")
    video, audio = SubElement(contents, "video"), SubElement(contents, "audio")
    _add_picture_format(SubElement(video, "format"), size, rate)
    _add_sound_format(SubElement(audio, "format"))
    most_channels = max(sum(facts.channels) for facts in media.values())
    tracks = [SubElement(video, "track"), *(SubElement(audio, "track") for _ in range(most_channels))]
    file_ids: dict[str, str] = {}
    position = 0
    for number, cut in enumerate(cuts, 1):
        facts = media[cut.source]
        used = tracks[: 1 + sum(facts.channels)]
        items = [SubElement(track, "clipitem", id=f"clipitem-{number}-{n}") for n, track in enumerate(used)]
        for channel, item in enumerate(items):  # 0 is the picture
            _add_times(item, cut, facts, rate, position)
            _add_file(item, facts, file_ids)
            if channel:
                _add(SubElement(item, "sourcetrack"), mediatype="audio", trackindex=channel)
            for other, (linked, track) in enumerate(zip(items, used, strict=True)):
                _add(
                    SubElement(item, "link"),
                    linkclipref=linked.get("id"),
                    mediatype="audio" if other else "video",
                    trackindex=other or 1,
                    clipindex=len(track),
                )
        position += cut.frames(rate)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n{tostring(root, "unicode")}\n'


def _add_times(item: Element, cut: Cut, facts: MediaFacts, rate: Fraction, position: int) -> None:
    """A clip states the sequence's rate and counts in it, so importers need not agree on whose rate `in` uses."""
    first, frames = math.ceil(facts.clock.frame_number(cut.start) * rate / facts.rate), cut.frames(rate)
    _add(item, name=facts.name, enabled="TRUE", duration=max(round(facts.seconds * rate), first + frames))
    _add_rate(item, rate)
    _add(item, **{"start": position, "end": position + frames, "in": first, "out": first + frames})


def _add_file(item: Element, facts: MediaFacts, file_ids: dict[str, str]) -> None:
    """A file is described once, and named by its id after that."""
    described = facts.url in file_ids
    file = SubElement(item, "file", id=file_ids.setdefault(facts.url, f"file-{len(file_ids) + 1}"))
    if described:
        return
    _add(file, name=facts.name, pathurl=facts.url.replace("file:///", "file://localhost/", 1))
    _add_rate(file, facts.rate)
    _add(file, duration=round(facts.seconds * facts.rate))
    _add_timecode(file, facts.timecode or Timecode(0, base_of(facts.rate)), facts.rate)
    contents = SubElement(file, "media")
    _add_picture_format(SubElement(contents, "video"), (round(facts.size[0]), round(facts.size[1])), facts.rate)
    for channels in facts.channels:
        _add_sound_format(audio := SubElement(contents, "audio"))
        _add(audio, channelcount=channels)


def _add_timecode(parent: Element, timecode: Timecode, rate: Fraction) -> None:
    _add_rate(element := SubElement(parent, "timecode"), rate)
    _add(element, string=timecode, frame=timecode.frames, displayformat="DF" if timecode.drop else "NDF")


def _add_picture_format(parent: Element, size: tuple[int, int], rate: Fraction) -> None:
    _add_rate(element := SubElement(parent, "samplecharacteristics"), rate)
    _add(element, width=size[0], height=size[1], pixelaspectratio="square")


def _add_sound_format(parent: Element) -> None:
    _add(SubElement(parent, "samplecharacteristics"), depth=_SAMPLE_BITS, samplerate=_SAMPLE_RATE)


def _add_rate(parent: Element, rate: Fraction) -> None:
    _add(SubElement(parent, "rate"), timebase=base_of(rate), ntsc="TRUE" if rate.denominator == 1001 else "FALSE")


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
