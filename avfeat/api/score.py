from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from avfeat.api import score_queries
from avfeat.api.search import Search
from avfeat.datasets.choice import Choice, choose_split
from avfeat.errors import AvfeatError, UsageError, choose, some
from avfeat.files import PathLike, as_list, as_path, write_json_lines
from avfeat.highlights.scores import ScoredVideo, read_scores
from avfeat.observer import note
from avfeat.search.best import best_of
from avfeat.search.query import Query
from avfeat.search.results import Moment
from avfeat.store import Store
from avfeat.store.failures import Failure

FORMATS = ("avfeat", "qvhighlights")
_BEST_MOMENTS = 10


@dataclass
class Scoring:
    """What `score` wrote. The scores themselves are read back from the file when they are asked for."""

    path: Path
    count: int = 0  # of videos
    best: list[Moment] = field(default_factory=list)  # the ten best moments
    failed: list[Failure] = field(default_factory=list)  # videos that could not be read, or whose files have gone

    @cached_property
    def videos(self) -> list[ScoredVideo]:
        return read_scores(self.path, by_query=True) if self.count else []

    def records(self) -> list[dict[str, Any]]:
        """One record per clip, for `pandas.DataFrame`."""
        return [
            {"video": line.video, "start": start, "end": end, "score": score}
            | ({} if line.qid is None else {"qid": line.qid})
            for line in self.videos
            for (start, end), score in zip(line.times, line.scores, strict=True)
        ]


def score(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    run: PathLike | None = None,
    model: PathLike | None = None,
    prompt: str | Iterable[str] | None = None,
    avoid: str | Iterable[str] | None = None,
    said: str | None = None,
    sound: str | None = None,
    like: PathLike | None = None,
    prompts: PathLike | None = None,
    labels: PathLike | None = None,
    min_score: float | None = None,
    shard: str | None = None,
    subset: str | None = None,
    split: str | None = None,
    adapt: str | None = None,
    topic: str | None = None,
    settings: Mapping[str, Any] | None = None,
    format: str = "avfeat",
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Scoring:
    """Score every clip of a store, or of videos, by `find`'s queries or a trained run; with neither, as a highlight.

    A clip takes its best score among several prompts. Lines are written as videos are scored.
    """
    inputs, target = as_list(inputs), as_path(output)
    choose("format", format, FORMATS)
    query = Query.of(
        prompt=prompt,
        prompts=prompts,
        avoid=avoid,
        said=said,
        sound=sound,
        like=like,
        labels=labels,
        min_score=min_score,
        run=run,
        model=model,
        adapt=adapt,
        topic=topic,
        settings=settings,
    )
    search = Search(inputs, query, features=features, weights=weights, device=device)
    store = search.videos.store
    zipped = target.suffix.lower() == ".zip"
    if store is None and (subset or zipped or format != "avfeat"):
        raise UsageError("--subset, --format and a .zip for the test server need a store.")
    if zipped and (subset or shard):
        raise UsageError("The test server's zip holds both val and test. Leave out --subset and --shard.")
    search.refuse_overwriting(target, prompts)
    scoring = Scoring(target)
    if zipped:
        score_queries.write_server_zip(search, target, split, lambda ids: _lines(search, ids, "", "", scoring))
        return scoring
    ids, split = (search.videos.ids, "") if store is None else _choose_videos(store, search, subset, split)
    if shard is not None:
        from avfeat.extraction.shards import take_shard

        ids = list(take_shard(dict.fromkeys(ids), shard))
    lines = _lines(search, ids, split, subset or "", scoring)
    write_json_lines(target, lines if format == "avfeat" else score_queries.as_submission(search, lines))
    scoring.failed = search.failed
    return scoring


def _choose_videos(store: Store, search: Search, subset: str | None, split: str | None) -> tuple[list[str], str]:
    """The videos to score, and the split that they come from. Unless one is named, it is the run's own."""
    record = search.run.record if search.run else None
    earlier = Choice(record.dataset, record.split, record.videos) if record else None
    if not subset:
        videos = list(store)
        same_dataset = earlier and (not store.dataset or store.dataset.name == earlier.dataset)
        split = split or (earlier.name if earlier and same_dataset else "")
    else:
        choice = choose_split(store.dataset, split, earlier)
        videos, split = [video for video in choice.videos.subset(subset) if video in store], choice.name
    if not videos:
        raise AvfeatError(f"{store.path} has no {subset + ' ' if subset else ''}videos to score.")
    return videos, split


def _lines(search: Search, ids: list[str], split: str, subset: str, scoring: Scoring) -> Iterator[ScoredVideo]:
    """The file's lines, one at a time. `scoring` is kept up to date as they pass."""
    store = search.videos.store
    labels = store.dataset.videos if store is not None and store.dataset else {}
    reverted = []
    for asked, result in score_queries.results(search, ids):
        line = ScoredVideo.of(result)
        line.split, line.subset = split, subset
        if asked:
            line.qid, line.prompt = asked.qid, asked.text
        elif not search.run or search.query.prompts:
            line.prompt = str(search.query)
        if result.video in labels and not asked:
            line.labels = labels[result.video].target
        if line.adaptation == "reverted":
            reverted.append(line.video)
        if "://" not in result.source:  # Asking a bucket about every video would take longer than scoring it.
            search.check_file(result.video, result.fingerprint)
        scoring.best = best_of([*scoring.best, *result.moments], _BEST_MOMENTS)
        scoring.count += 1
        yield line
    if reverted:
        note(f"Adaptation diverged or collapsed on {some(reverted)}, which keep their unadapted scores.")
