"""--like: the features of a picture, or of a moment in a video."""

import tempfile
from pathlib import Path

import numpy as np

from avfeat.api.videos import Videos
from avfeat.datasets.names import Names
from avfeat.errors import AvfeatError
from avfeat.extraction.recipe import check_alike
from avfeat.files import as_path
from avfeat.store import Video
from avfeat.tables import Row

_MOST_PIXELS = 1024  # on a picture's longer side; networks take far fewer


def example_vector(like: str, feature: str, videos: Videos) -> np.ndarray:
    """`like` is a picture's path, or VIDEO@TIME, where VIDEO is one of the videos being searched or any other file."""
    name, at, time = like.rpartition("@")
    if not at or as_path(like).is_file():
        return _picture_vector(_read_picture(as_path(like)), feature, videos)
    cells = {"video": name, "time": time.strip()}
    row = Row(cells, where=f"--like {like}", delimiter=",", typed=cells, line=1)
    seconds = row.seconds("time")
    sources = {video: str(videos.paths.get(video, "")) for video in videos.ids}
    if known := Names(sources, Path.cwd()).find(row):
        video = _only_video(videos, feature, known)
        _check_within(seconds, video.seconds, name)
        return video.features[feature][np.searchsorted(video.times[1:, 0], seconds, "right")]
    if not as_path(name).is_file():
        raise AvfeatError(f"--like {like}: {name} is neither a file nor one of the videos being searched.")
    return _picture_vector(_read_frame(as_path(name), seconds), feature, videos)


def _check_within(seconds: float, length: float, name: str) -> None:
    if seconds > length:
        raise AvfeatError(f"--like asks for {seconds:g} s, but {name} lasts {length:.1f} s.")


def _only_video(videos: Videos, feature: str, video: str) -> Video:
    for found in list(videos.read([feature], [video])):
        return found
    raise AvfeatError(f"Cannot read the example for --like: {videos.failed[-1].cause}.")


def _read_picture(path: Path) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I;16"):  # Pillow would clip these levels, not scale them.
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            picture = picture.convert("RGBA")
    except FileNotFoundError as error:
        raise AvfeatError(f"--like: there is no file {path}. Name a picture, or VIDEO@TIME.") from error
    except (OSError, Image.DecompressionBombError) as error:
        raise AvfeatError(
            f"--like: cannot read {path} as a picture ({error}). Save it as JPEG or PNG. "
            f"For a moment in a video, add its time: {path.name}@0:05."
        ) from error
    picture.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB"))


def _read_frame(path: Path, seconds: float) -> np.ndarray:
    from avfeat.media.footage import Footage

    with Footage(path) as footage:
        _check_within(seconds, footage.length(seconds), path.name)
        return footage.still(seconds, _MOST_PIXELS)


def _picture_vector(pixels: np.ndarray, feature: str, videos: Videos) -> np.ndarray:
    """The picture is made into a short lossless video, so that it meets the network exactly as frames do."""
    import av

    specs = videos.specs([feature])
    if specs[feature].imported:
        raise AvfeatError(f"The {feature} features were imported, so --like can only take one of the store's videos.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "example.mov"
        with av.open(str(path), "w") as container:
            stream = container.add_stream("png", 1)
            context = stream.codec_context
            context.height, context.width, context.pix_fmt = *pixels.shape[:2], "rgb24"
            for _ in range(2):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
            container.mux(stream.encode())
        example = videos.open_alike(path, specs)
        check_alike(specs, example.specs([feature]))
        return _only_video(example, feature, example.ids[0]).features[feature][0]
