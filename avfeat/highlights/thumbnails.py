"""Small pictures of moments, for the report and the review app."""

import io

from PIL import Image

from avfeat.media.footage import Footage

_JUST_BEFORE_SECONDS = 0.002


def thumbnail(footage: Footage, seconds: float, pixels: int) -> bytes:
    """A JPEG, at most `pixels` on a side, of the last frame before `seconds`, which is the one that CLIP sees."""
    buffer = io.BytesIO()
    Image.fromarray(footage.still(max(seconds - _JUST_BEFORE_SECONDS, 0), pixels)).save(buffer, "JPEG", quality=75)
    return buffer.getvalue()
