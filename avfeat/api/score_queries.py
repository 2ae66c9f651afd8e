"""`score` on a dataset with queries: each video against its own, and QVHighlights' submissions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from avfeat.api.search import Search
from avfeat.datasets.choice import choose_split
from avfeat.datasets.submission import SERVER_SUBSETS, SubmittedQuery, write_zip
from avfeat.errors import AvfeatError, some
from avfeat.highlights.scores import ScoredVideo
from avfeat.metrics.moments import MOST_WINDOWS
from avfeat.observer import Progress
from avfeat.search.results import Detection, Result
from avfeat.search.scorer import Scorer
from avfeat.store import Spec, Store
from avfeat.store.labels import Dataset, Query

if TYPE_CHECKING:
    from avfeat.engines.text import TextStates

_GUESS_OVERLAP = 0.7  # A benchmark takes ten guesses per query, and near misses are worth a second try.


def results(search: Search, ids: Sequence[str]) -> Iterator[tuple[Query | None, Result]]:
    """One result for each of the dataset's queries if those are what is asked, and otherwise one for each video."""
    if _asks_own_queries(search):
        return _own_query_results(search, ids)
    return ((None, result) for result in search.results(ids))


def _asks_own_queries(search: Search) -> bool:
    """Whether the store has queries, and the user named none, nor a run that ignores them."""
    query, store = search.query, search.videos.store
    if query.prompts or query.avoid or query.said or query.sound or query.like or query.labels:
        return False
    if search.run and not search.run.method.takes_query:
        return False
    return store is not None and store.dataset is not None and _has_queries(store.dataset)


def _own_query_results(search: Search, ids: Sequence[str]) -> Iterator[tuple[Query, Result]]:
    """Each query's ten best guesses however weak, since every query is known to hold somewhere."""
    from avfeat.datasets.query_features import query_features

    store, run = search.videos.store, search.run
    assert store is not None and store.dataset
    labels = store.dataset.videos
    queries = {video: labels[video].queries for video in ids if video in labels and labels[video].queries}
    flat = [query for own in queries.values() for query in own]
    specs = _specs_to_read(search, store)
    features = iter(query_features(store, flat, search.scorers.weights, specs))
    texts = {video: [next(features) for _ in own] for video, own in queries.items()}
    trained_on = {*run.record.videos.train, *run.record.videos.val} if run else set()
    with Progress("Scoring", len(queries)) as progress:
        for done, video in enumerate(search.videos.read(list(specs), list(queries)), 1):
            for query, text in zip(queries[video.id], texts[video.id], strict=True):
                result = _scorer(search, text).score(video)
                moments = tuple(replace(moment, query=query.text) for moment in result.moments[:MOST_WINDOWS])
                yield query, replace(result, moments=moments, detection=Detection(trained_on=video.id in trained_on))
            progress.update(done, f"{done}/{len(queries)} videos")


def _specs_to_read(search: Search, store: Store) -> dict[str, Spec]:
    """The run's features, or without one the feature that shares a space with text."""
    from avfeat.datasets.query_features import encoder_for, text_feature

    if search.run:
        from avfeat.learning.scoring import check_specs

        check_specs(search.run, store.specs, store.path)
        return search.run.record.specs
    name, remedy = text_feature(search.scorers.features or store.specs), "train --model moments and pass --run"
    if name not in store.specs:
        raise AvfeatError(
            f"Queries need CLIP features, and {store.path} has {some(store.specs)}. Add clip, or {remedy}."
        )
    specs = {name: store.specs[name]}
    if specs[name].width != (width := encoder_for(specs, search.scorers.weights).card.width):
        raise AvfeatError(
            f"The imported {name} features are {specs[name].width} wide, not {width}. To use them, {remedy}."
        )
    return specs


def _scorer(search: Search, text: "TextStates") -> Scorer:
    if not search.run:
        return search.scorers.grounding(text.embedding)
    from avfeat.learning.scoring import query_scorer

    return query_scorer(search.run, text, search.scorers.weights, _GUESS_OVERLAP)


def as_submission(search: Search, lines: Iterable[ScoredVideo]) -> Iterator[SubmittedQuery]:
    """A line about a whole video stands for each of its queries, with no windows."""
    videos = _dataset_with_queries(search).videos
    for line in lines:
        for query in videos[line.video].queries if line.video in videos else []:
            if line.qid is None:
                yield SubmittedQuery(query.qid, query.text, line.video, pred_saliency_scores=line.scores)
            elif line.qid == query.qid:
                windows = [(moment.start, moment.end, moment.score) for moment in line.moments or []]
                yield SubmittedQuery(query.qid, query.text, line.video, windows, line.scores)


def write_server_zip(
    search: Search, path: Path, split: str | None, lines_of: Callable[[list[str]], Iterable[ScoredVideo]]
) -> None:
    """The server takes the validation and test sets together, and refuses a file that lacks any query."""
    dataset, record = _dataset_with_queries(search), search.run.record if search.run else None
    choice = choose_split(dataset, split)
    listed = {subset: dataset.splits[choice.name].subset(subset) for subset in SERVER_SUBSETS}
    if empty := [subset for subset, videos in listed.items() if not videos]:
        raise AvfeatError(
            f"The zip holds the val and test sets, and the split {choice.name} has no {empty[0]} set. "
            "Run `avfeat prepare` on the folder with all the annotation files."
        )
    everything = [video for videos in listed.values() for video in videos]
    if absent := [video for video in everything if video not in dataset.videos]:
        raise AvfeatError(f"The server needs every query, and {some(absent)} have no features. Prepare them first.")
    if record and (seen := {*record.videos.train, *record.videos.val}.intersection(everything)):
        raise AvfeatError(
            f"The run was trained on {some(sorted(seen))}, which the server judges. Train without --split."
        )

    def whole(videos: list[str]) -> Iterator[SubmittedQuery]:
        yield from as_submission(search, lines_of(videos))
        if search.failed:
            raise AvfeatError(
                f"The server needs every query, and {search.failed[0].id} failed: {search.failed[0].cause}."
            )

    write_zip(path, {subset: whole(videos) for subset, videos in listed.items()})


def _has_queries(dataset: Dataset) -> bool:
    return any(labels.queries for labels in dataset.videos.values())


def _dataset_with_queries(search: Search) -> Dataset:
    store = search.videos.store
    if store is None or not store.dataset or not _has_queries(store.dataset):
        raise AvfeatError("A submission needs a store with queries. Make one with `avfeat prepare qvhighlights`.")
    return store.dataset
