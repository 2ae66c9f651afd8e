from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from avfeat.api.best_moments import BestMoments
from avfeat.api.search import Search
from avfeat.errors import UsageError, choose
from avfeat.files import PathLike, as_path, replacing
from avfeat.search.best import best_of
from avfeat.search.query import Query
from avfeat.search.results import Moment
from avfeat.store.failures import Failure


class Found(list[Moment]):
    """A list of moments: each prompt's in turn, best first."""

    def __init__(self, by_query: dict[str, list[Moment]], failed: list[Failure]) -> None:
        super().__init__(moment for moments in by_query.values() for moment in moments)
        self.by_query = by_query  # has an empty list for a query that found nothing
        self.failed = failed  # videos that could not be read, and matches whose files are missing or changed


def find(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    prompt: str | Iterable[str] | None = None,
    avoid: str | Iterable[str] | None = None,
    said: str | None = None,
    sound: str | None = None,
    like: PathLike | None = None,
    prompts: PathLike | None = None,
    labels: PathLike | None = None,
    run: PathLike | None = None,
    model: PathLike | None = None,
    top: int = 10,
    min_score: float | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Found:
    """Find the `top` moments for each prompt that also meet the other conditions. With no query, find highlights.

    `avoid` is the command line's `--not`, `prompts` is a file with one prompt per line, and `output` is a cut list.
    """
    if top < 1:
        raise UsageError(f"--top must be 1 or more; got {top}.")
    query = Query.of(
        prompt=prompt,
        prompts=prompts,
        avoid=avoid,
        said=said,
        sound=sound,
        like=like,
        labels=labels,
        run=run,
        model=model,
        min_score=min_score,
    )
    target = as_path(output) if output else None
    search = Search(inputs, query, features=features, weights=weights, device=device, shots=True)
    if target:
        choose("format for a cut list", target.suffix.lower(), [".csv"])
        search.refuse_overwriting(target, prompts)
    found = Found(BestMoments(search).of_each_query(top), search.failed)
    if target:
        _write_cut_list(best_of(found, len(found)), target)
    return found


def _write_cut_list(moments: list[Moment], target: Path) -> None:
    from avfeat.highlights.cutlist import write_cuts
    from avfeat.highlights.cuts import Cut

    with replacing(target) as temporary:
        write_cuts([Cut(**asdict(moment)) for moment in moments], temporary)
