from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from avfeat.cards import feature_names
from avfeat.datasets.layouts import CONTENTS, LAYOUTS, TEXT_FOLDERS, Stream, plan_export
from avfeat.errors import AvfeatError, choose
from avfeat.files import PathLike, as_path, holds_other_files, write_json
from avfeat.observer import Progress
from avfeat.store import Store, open_store
from avfeat.store.labels import Query

_QUERIES_A_BATCH = 64


@dataclass(frozen=True)
class Export:
    path: Path
    videos: int
    queries: int
    advice: list[str]  # settings to change in the other project


def export(
    store: PathLike,
    output: PathLike,
    *,
    layout: str,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
) -> Export:
    """Write a store's features in the layout that Moment-DETR, UMT or Lighthouse reads."""
    opened, root = open_store(store), as_path(output)
    dataset = opened.dataset
    specs = {
        name: opened.specs[choose("feature", name, opened.specs)] for name in feature_names(features) or opened.specs
    }
    streams, advice = plan_export(choose("layout", layout, LAYOUTS), dataset.name if dataset else "", specs)
    if holds_other_files(root) and not (root / CONTENTS).exists():
        raise AvfeatError(f"{root} exists and is not an earlier export. Give -o a new or empty folder.")
    write_json(root / CONTENTS, streams)
    videos = list(dataset.videos if dataset else opened)
    annotated = layout == "umt" and dataset and dataset.name in ("tvsum", "youtube") and dataset
    annotations = {}
    with Progress("Exporting", len(videos)) as progress:
        for done, video in enumerate(opened.read_all(videos, list(streams))):
            for name, stream in streams.items():
                stream.write(root, video.id, video.features[name])
            if annotated:
                to_umt = import_module(f"avfeat.datasets.{annotated.name}").to_umt
                annotations[video.id] = to_umt(annotated.videos[video.id], video.times)
            progress.update(done, f"{done}/{len(videos)} videos")
    if annotated:
        write_json(root / f"{annotated.name}_anno.json", annotations)
    queries = [query for labels in dataset.videos.values() for query in labels.queries] if dataset else []
    if queries:
        advice += _write_queries(opened, queries, root, TEXT_FOLDERS[layout], weights or {})
    return Export(root, len(videos), len(queries), advice)


def _write_queries(
    store: Store, queries: list[Query], root: Path, folder: str, weights: Mapping[str, PathLike]
) -> list[str]:
    from avfeat.engines.text import text_encoder

    feature = next((name for name in store.specs if name.startswith("clip:")), "clip")
    encoder, files = text_encoder(feature, weights.get(feature)), Stream("picture", [f"{folder}/qid{{}}.npz"])
    (root / folder).mkdir(exist_ok=True)
    queries = sorted(queries, key=lambda query: len(query.text))
    with Progress("Encoding queries", len(queries)) as progress:
        for start in range(0, len(queries), _QUERIES_A_BATCH):
            batch = queries[start : start + _QUERIES_A_BATCH]
            for query, text in zip(batch, encoder.states([query.text for query in batch]), strict=True):
                states, pooled = text.tokens, text.embedding
                np.savez(files.paths(root, str(query.qid))[0], last_hidden_state=states, pooler_output=pooled)
            progress.update(start, f"{start}/{len(queries)}")
    return [] if states.shape[1] == 512 else [f"Set the text feature width (t_feat_dim) to {states.shape[1]}."]
