"""Writing cuts in the format that the output's name asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from avfeat.console import timecode
from avfeat.files import refuse_overwriting, replacing, write_bytes
from avfeat.highlights.captions import reel_captions
from avfeat.highlights.cutlist import write_cuts
from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.edl import edl_text
from avfeat.highlights.fcp7 import fcp7_text
from avfeat.highlights.media_facts import Media, SizeChoice, main_media, media_of, playable_rate
from avfeat.highlights.render import Format, render
from avfeat.highlights.speech import Listener
from avfeat.subtitles import subtitle_text

SUFFIXES = (".mp4", ".xml", ".edl", ".otio", ".csv")
_MOST_NAME_BYTES = 120


@dataclass(frozen=True)
class Output:
    path: Path  # a file, or with `each` a folder
    each: bool
    captions: bool
    size: SizeChoice
    crop: bool


def write_reel(
    cuts: Sequence[Cut], output: Output, sources: Sources, listener: Listener, inputs: Sequence[str | Path]
) -> list[Path]:
    """Returns the files written. None of them may be one of the `inputs`."""
    if output.each:
        parts = {output.path / _name_of(cut, number, len(cuts)): [cut] for number, cut in enumerate(cuts, 1)}
    else:
        parts = {output.path: list(cuts)}
    for path in parts:
        refuse_overwriting(path, inputs)
    written = []
    for path, own in parts.items():
        media = media_of(own, sources)
        main = main_media(own, media)
        format = Format(output.size.for_footage(main.size), playable_rate(main.rate), output.crop)
        captions = reel_captions(own, format.rate, listener) if output.captions else None
        if path.suffix.lower() == ".mp4":
            render(own, path, format, sources, captions)
        elif path.suffix.lower() == ".csv":
            with replacing(path) as temporary:
                write_cuts(own, temporary)
        else:
            write_bytes(path, _timeline_text(own, media, path, output.size).encode())
        written.append(path)
        if captions is not None:
            write_bytes(path.with_suffix(".srt"), subtitle_text(captions, "srt").encode())
            written.append(path.with_suffix(".srt"))
    return written


def _timeline_text(cuts: Sequence[Cut], media: Media, path: Path, size: SizeChoice) -> str:
    if path.suffix.lower() == ".edl":
        return edl_text(cuts, media, path.stem)
    if path.suffix.lower() == ".xml":
        return fcp7_text(cuts, media, path.stem, size.for_footage(main_media(cuts, media).size, longest_side=16384))
    from avfeat.highlights.otio import otio_text

    return otio_text(cuts, media, path.stem)


def _name_of(cut: Cut, number: int, cuts: int) -> str:
    """Such as `03-park-1m05s.mp4`: valid on any system, and in the reel's order."""
    stem = re.sub(r"\W+", "-", PurePath(cut.video).stem).strip("-")
    stem = stem.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    *hours, minutes, seconds = timecode(int(cut.start)).split(":")
    time = "".join(f"{hour}h" for hour in hours) + f"{minutes}m{seconds}s"
    return f"{number:0{max(len(str(cuts)), 2)}}-{stem}-{time}.mp4"
