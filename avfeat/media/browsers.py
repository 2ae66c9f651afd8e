"""Which files a web browser shows as avfeat does."""

from pathlib import Path

from avfeat.media import hdr
from avfeat.media.footage import Footage

# By FFmpeg's name for the container: its media type, and the codecs that browsers play in it.
_PLAYABLE = {
    "mov": ("video/mp4", {"h264", "av1", "vp9", "aac", "mp3", "opus"}),
    "matroska": ("video/webm", {"vp8", "vp9", "av1", "vorbis", "opus"}),
}
_SAME_START_SECONDS = 0.001


def browser_type(footage: Footage) -> str:
    """The file's media type if it is plain enough for a browser's times, picture and sound to be ours; else ""."""
    assert footage.video.first
    stream, (picture_start, frame) = footage.video.stream, footage.video.first
    media_type, codecs = _PLAYABLE.get(stream.container.format.name.partition(",")[0], ("", set()))
    contexts = [each.codec_context for each in stream.container.streams if each.type in ("video", "audio")]
    plain = (
        isinstance(footage.path, Path)
        and all(context and context.codec.canonical_name in codecs for context in contexts)
        # A browser plays one track of each kind, where avfeat may mix several or choose another.
        and len(contexts) == 1 + footage.has_audio
        and frame.format.name in ("yuv420p", "yuvj420p")
        and not frame.interlaced_frame
        and frame.color_trc not in hdr.TRANSFERS
        # Browsers differ over where a file's clock starts, and seek badly without a duration.
        and max(abs(footage.zero), abs(picture_start)) < _SAME_START_SECONDS
        and footage.stated_seconds > 0
    )
    return media_type if plain else ""
