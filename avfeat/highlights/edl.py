"""Cuts as a CMX 3600 edit decision list."""

import math
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from pathlib import PurePath

from avfeat.highlights.cuts import Cut
from avfeat.highlights.media_facts import USUAL_RATES, Media, MediaFacts, main_media, one_line
from avfeat.media.timecode import Timecode, base_of

_REEL_LETTERS = 8
_CHANNELS = {0: "V", 1: "B", 2: "AA/V"}  # B is the picture and channel 1.


def edl_text(cuts: Sequence[Cut], media: Media, title: str) -> str:
    """Each source keeps its own timecode, rate and drop-frame mode, since that is how an editor finds its frames."""
    main = main_media(cuts, media)
    rate = min(USUAL_RATES, key=lambda smpte: abs(smpte - main.rate))
    record = Timecode(0, base_of(rate), drop=bool(main.timecode and main.timecode.drop) and base_of(rate) % 30 == 0)
    reels, drop = reel_names(media), record.drop
    lines = [f"TITLE: {one_line(title)} at {float(rate):.5g} fps", _mode(drop)]  # An EDL has no field for its rate.
    for number, cut in enumerate(cuts, 1):
        facts = media[cut.source]
        source_in, source_out = _source_times(cut, facts, rate)
        lines.append("")
        if source_in.drop != drop:
            drop = source_in.drop
            lines.append(_mode(drop))
        channels, record_out = sum(facts.channels), record + cut.frames(rate)
        lines.append(
            f"{number:03}  {reels[cut.source]:<8} {_CHANNELS[min(channels, 2)]:<5} C        "
            f"{source_in} {source_out} {record} {record_out}"
        )
        if channels > 2:  # The format ends at four channels.
            lines.append("AUD  3" if channels == 3 else "AUD  3    4")
        lines.append(f"* FROM CLIP NAME: {facts.name}")
        record = record_out
    return "\n".join([*lines, ""])


def reel_names(media: Media) -> dict[str, str]:
    """A distinct name of up to eight plain characters for each file. Cameras put a clip's number last."""
    names: dict[str, str] = {}
    taken = {"BL", "BLACK", "BARS", "AX"}  # These mean something else.
    for source, facts in media.items():
        plain = unicodedata.normalize("NFKD", PurePath(facts.name).stem).encode("ascii", "ignore").decode()
        name = stem = re.sub(r"[^A-Z0-9]+", "_", plain.upper()).strip("_") or "CLIP"
        if len(stem) > _REEL_LETTERS:
            name = stem = stem[:4] + stem[-4:] if stem[-1].isdigit() else stem[:_REEL_LETTERS]
        number = len(names)
        while name in taken:
            number += 1
            name = f"{stem[: _REEL_LETTERS - 1 - len(str(number))]}_{number}"
        taken.add(name)
        names[source] = name
    return names


def _source_times(cut: Cut, facts: MediaFacts, record_rate: Fraction) -> tuple[Timecode, Timecode]:
    first, rate = facts.clock.frame_number(cut.start), facts.rate
    if not facts.timecode and rate not in USUAL_RATES:  # With no labels of its own, it is counted at the list's rate.
        first, rate = math.ceil(first * record_rate / rate), record_rate
    start = (facts.timecode or Timecode(0, base_of(rate))) + first
    return start, start + cut.frames(rate)


def _mode(drop: bool) -> str:
    return "FCM: DROP FRAME" if drop else "FCM: NON-DROP FRAME"
