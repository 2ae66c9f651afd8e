"""Writing a store in another project's layout."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from avfeat.datasets.layouts import Exported, Layout, TextFiles
from avfeat.datasets.streams import CONTENTS, Stream, path_for
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, write_json, write_json_lines
from avfeat.store import Store, Video
from avfeat.store.labels import SUBSETS, Dataset, Split

SHORTENED = "avfeat-shortened-names.json"
_USUAL_TEXT_WIDTH = 512


def write_features(
    videos: Iterable[Video], streams: Mapping[str, Stream], root: Path, failed: dict[str, str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns the written videos' clip times, and advice. Videos that cannot be written are added to `failed`."""
    times, shortened = {}, {}
    for video in videos:
        try:
            files = {
                path: file
                for each in streams.values()
                for path, file in zip(each.paths(root, video.id), each.files, strict=True)
            }
        except AvfeatError:
            failed[video.id] = "its id would lead out of the folder"
            continue
        for name, stream in streams.items():
            stream.write(root, video.id, video.features[name])
        times[video.id] = video.times
        if cut := [str(path.relative_to(root)) for path, file in files.items() if path != root / file.format(video.id)]:
            shortened[video.id] = cut
    write_json(root / CONTENTS, streams)
    if not shortened:
        return times, []
    write_json(root / SHORTENED, shortened)
    return times, [f"{SHORTENED} gives the files of {len(shortened)} videos whose ids are too long for a file name."]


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
