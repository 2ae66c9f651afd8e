"""Writing a store as files: in another project's layout, or as subtitles."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from posixpath import splitext
from typing import Literal

import numpy as np

from avfeat.datasets.layouts import Exported, Layout, TextFiles
from avfeat.datasets.streams import CONTENTS, Stream, path_for
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, write_json, write_json_lines
from avfeat.store import Events, Store, Video
from avfeat.store.labels import SUBSETS, Dataset, Split

SHORTENED = "avfeat-shortened-names.json"
WORDS = "words"
_USUAL_TEXT_WIDTH = 512


class Folder:
    """The folder being written, and what became of the videos whose ids make no good file name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.failed: dict[str, str] = {}  # id to cause
        self._shortened: dict[str, list[str]] = {}

    def can_hold(self, video: str, name: str, patterns: Sequence[str]) -> bool:
        """Whether a video can be written under `name`, in files of these patterns."""
        try:
            paths = {path_for(self.root, pattern, name): self.root / pattern.format(name) for pattern in patterns}
        except AvfeatError:
            self.failed[video] = "its id would lead out of the folder"
            return False
        if cut := [path.relative_to(self.root).as_posix() for path, whole in paths.items() if path != whole]:
            self._shortened[video] = cut
        return True

    def list_shortened(self) -> list[str]:
        """Write which names were shortened, and return the advice that says so."""
        if not self._shortened:
            return []
        write_json(self.root / SHORTENED, self._shortened)
        return [f"{len(self._shortened)} ids are too long for a file name. {SHORTENED} lists their files."]


def write_features(videos: Iterable[Video], streams: Mapping[str, Stream], folder: Folder) -> dict[str, np.ndarray]:
    """Returns the clip times of the videos that were written."""
    times, patterns = {}, [file for stream in streams.values() for file in stream.files]
    for video in videos:
        if folder.can_hold(video.id, video.id, patterns):
            for name, stream in streams.items():
                stream.write(folder.root, video.id, video.features[name])
            times[video.id] = video.times
    write_json(folder.root / CONTENTS, streams)
    return times


def write_subtitles(videos: Iterable[Video], ids: Iterable[str], format: Literal["srt", "vtt"], folder: Folder) -> int:
    """One file per video with speech. It takes the name without the extension, as players expect, if that is free."""
    from avfeat.subtitles import captions, subtitle_text

    names = Counter(name.casefold() for video in ids for name in {video, splitext(video)[0]})
    pattern, count = f"{{}}.{format}", 0
    for video in videos:
        words, stem = video.own_tracks[WORDS], splitext(video.id)[0]
        name = stem if names[stem.casefold()] == 1 else video.id
        if isinstance(words, Events) and words and folder.can_hold(video.id, name, [pattern]):
            path = path_for(folder.root, pattern, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(subtitle_text(captions(words), format).encode())
            count += 1
    return count


def write_annotations(
    layout: Layout, dataset: Dataset, split: Split, times: Mapping[str, np.ndarray], root: Path
) -> None:
    """Only of the videos in `times`, since the other projects' loaders stop at a missing file."""
    lists = Split(*([video for video in split.subset(subset) if video in times] for subset in SUBSETS))
    exported = Exported(labels={video: dataset.videos[video] for video in times}, times=times, split=lists)
    for name, content in layout.annotations(exported).items():
        if isinstance(content, list):
            write_json_lines(root / name, content)
        else:
            write_json(root / name, content)


def write_queries(
    files: TextFiles, store: Store, dataset: Dataset, videos: Iterable[str], root: Path, weights: Mapping[str, PathLike]
) -> tuple[int, list[str]]:
    """Returns how many were written, and advice."""
    from avfeat.datasets.query_features import query_features, texts_of

    queries = [query for video in videos for query in texts_of(video, dataset.videos[video])]
    if not queries:
        return 0, [files.advice_without] if files.advice_without else []
    features = query_features(store, queries, weights)
    for query, text in zip(queries, features, strict=True):
        path = path_for(root, files.pattern, str(query.qid))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, allow_pickle=False, **{files.key: text.tokens, "pooler_output": text.embedding})
    width = features[0].tokens.shape[1]
    advice = f"Set the text features' width (t_feat_dim; in UMT, the first of model.query_gen.dims) to {width}."
    return len(queries), [] if width == _USUAL_TEXT_WIDTH else [advice]
