"""What every detector takes."""

from typing import NamedTuple

from torch import Tensor


class Shape(NamedTuple):
    """The sizes that the data decides."""

    picture: int
    sound: int
    topics: int = 0


class Clips(NamedTuple):
    """Videos padded to one length. Padding never changes a real clip's score."""

    picture: Tensor  # (videos, clips, picture width)
    sound: Tensor  # (videos, clips, sound width)
    mask: Tensor  # (videos, clips) bool, true for real clips
    has_audio: Tensor  # (videos,) bool
    position: Tensor  # (videos, clips): how far through its video a clip lies, from 0 to 1
    topic: Tensor  # (videos,) int64; -1 if unknown


def clip_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Each video's mean of (videos, clips) values over the clips in `mask`; 0 if there are none."""
    return (values * mask).sum(1) / mask.sum(1).clamp(min=1)


def centred(rows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """(videos, clips, width) rows less their video's mean, with zeros for padding; and that mean, as one clip."""
    mean = (rows * mask[..., None]).sum(1, keepdim=True) / mask.sum(1)[:, None, None]
    return (rows - mean) * mask[..., None], mean
