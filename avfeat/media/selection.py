"""Which of a file's streams are its picture and its sound."""

import re
from typing import Any

from av.container import InputContainer
from av.stream import Disposition

from avfeat.errors import VideoError

_ALTERNATIVE = (
    Disposition.dub
    | Disposition.comment
    | Disposition.karaoke
    | Disposition.hearing_impaired
    | Disposition.visual_impaired
    | Disposition.descriptions
)
_ALTERNATIVE_TITLE = re.compile(r"commentary|audio description|descriptive", re.IGNORECASE)


def streams_of(container: InputContainer, kind: str) -> list[Any]:
    """The video or audio streams, without cover art."""
    return [s for s in container.streams if s.type == kind and not s.disposition & Disposition.attached_pic]


def main_stream(container: InputContainer, kind: str) -> Any:
    """The video or audio stream that a player would pick, or None."""
    streams = streams_of(container, kind)
    usable = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        return None
    if not usable:
        raise VideoError(f"FFmpeg has no decoder for its {kind} stream; convert the file")
    best: Any = container.streams.best(kind)  # type: ignore[arg-type]
    return next((stream for stream in usable if best and stream.index == best.index), usable[0])


def sound_streams(container: InputContainer, audio_track: int | None = None) -> list[Any]:
    """The audio streams to mix: track number `audio_track` (from 1), or else all that belong with the main one.

    A recorder's microphones belong together. Other languages, commentary and other versions of one mix do not.
    """
    streams = streams_of(container, "audio")
    if audio_track is not None and streams:
        return [_numbered(streams, audio_track)]
    if not (main := main_stream(container, "audio")):
        return []
    if len(streams_of(container, "video")) > 1:  # Several programmes or renditions, each with its own sound.
        return [main]
    together = [stream for stream in streams if stream.codec_context is not None and not _is_alternative(stream)]
    if main not in together:
        if main.disposition & Disposition.default or not together:
            return [main]
        main = together[0]
    if len({stream.language for stream in together} - {None, "und"}) > 1:
        if not main.disposition & Disposition.default:  # FFmpeg's pick among equals goes by bit rate.
            main = together[0]
        together = [stream for stream in together if stream.language == main.language]
    return [stream for stream in together if not _is_other_mix(stream, main)]


def _numbered(streams: list[Any], number: int) -> Any:
    if not 1 <= number <= len(streams):
        raise VideoError(f"it has no audio track {number}, only {len(streams)}; choose another --audio-track")
    if streams[number - 1].codec_context is None:
        raise VideoError(f"FFmpeg has no decoder for its audio track {number}; choose another --audio-track")
    return streams[number - 1]


def _is_alternative(stream: Any) -> bool:
    titles = [value for key, value in stream.metadata.items() if key.lower() in ("title", "name", "handler_name")]
    return bool(stream.disposition & _ALTERNATIVE) or any(_ALTERNATIVE_TITLE.search(title) for title in titles)


def _is_other_mix(stream: Any, main: Any) -> bool:
    """Surround beside stereo is the same programme twice. A mono track beside either is a microphone."""
    fewer, more = sorted(each.codec_context.layout.nb_channels for each in (stream, main))
    return fewer == 2 and more > 2
