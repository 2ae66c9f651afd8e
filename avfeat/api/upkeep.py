"""Keeping a store in step with a changing archive: the `avfeat store` commands."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING
from unicodedata import normalize

from avfeat.errors import AvfeatError, Cancelled, UsageError, counted, some
from avfeat.files import PathLike, as_list
from avfeat.observer import note
from avfeat.storage import Location, Url, locate
from avfeat.store import Store, open_store
from avfeat.store.commits import inspect
from avfeat.store.compaction import Compaction, compact_store
from avfeat.store.failures import forget_failure, forget_failures_of_deleted_files, read_failures
from avfeat.store.merging import Merge, merge_stores
from avfeat.store.removal import remove_videos
from avfeat.store.syncing import SyncPlan, plan_sync

if TYPE_CHECKING:
    from avfeat.extraction.storing import Extraction

Consent = bool | Callable[[str], bool]
_MOST_LISTED = 20


@dataclass(frozen=True)
class Removal:
    path: Location
    removed: list[str]


@dataclass(frozen=True)
class Sync:
    path: Location
    extraction: "Extraction"  # of new, renamed and changed files
    removed: list[str]
    out_of_reach: list[str]  # kept, because their drive or folder is not there
    elsewhere: list[str]  # kept, because their files are not in the folders named


def sync(
    store: PathLike | Url,
    inputs: PathLike | Url | Iterable[PathLike | Url],
    *,
    yes: Consent = False,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> Sync:
    """Extract new and changed videos with the store's own settings, then remove those that have left `inputs`.

    Removing needs `yes`: True, or a function that is given a question and answers it. `features` and `weights` supply
    the custom cards and checkpoints that the store was made with.
    """
    from avfeat.api.extract import extract_files
    from avfeat.extraction.inputs import find_inputs
    from avfeat.extraction.recipe import check_alike, recipe_like

    opened = open_store(store, skip_damaged=True)
    if opened.dataset:
        raise AvfeatError(
            f"{opened.path} holds a prepared dataset, whose annotations decide its videos. Run `avfeat prepare` again, "
            "or `avfeat store remove`."
        )
    try:
        recipe = recipe_like(opened.specs, features=features, weights=weights, device=device)
    except UsageError as error:
        raise UsageError(
            f"{error} If {opened.path} was made with cards of your own, name them with --features."
        ) from error
    check_alike(opened.specs, recipe.current_specs())
    if opened.settings.get("precision") == "fp32":
        recipe = replace(recipe, precision="fp32")
    locations = [locate(item) for item in as_list(inputs)]
    found = find_inputs(locations, sound_files=recipe.needs_only_sound, store=opened.path).files
    folders = [location for location in locations if location.is_dir()]
    videos = set(found.values())
    listed = any(location not in folders and location not in videos for location in locations)
    plan = plan_sync(opened, found, folders, whole=listed)
    _announce(plan)
    if plan.gone:
        _ask(yes, f"Remove {counted(len(plan.gone), 'video')} from {opened.path}?")
    # Extraction comes first, so that a renamed file still finds its features under the old id.
    result = extract_files(plan.files, opened.path, recipe, ray=ray)
    # A file that has both moved and changed was refused as another file under a stored id. Here it is the successor.
    if successors := {each.id for each in result.failed if each.stage == "plan" and each.id in plan.relocated}:
        redone = extract_files({v: plan.files[v] for v in successors}, opened.path, recipe, ray=ray, overwrite=True)
        result.failed = [failure for failure in result.failed if failure.id not in successors] + redone.failed
        result.done += redone.done
        result.replaced += redone.replaced
    # A video that could not be stored under its new id keeps the old one.
    failed_ids, failed_paths = {each.id for each in result.failed}, {each.path for each in result.failed}
    gone = {
        video: source
        for video, source in plan.gone.items()
        if source.path not in failed_paths and plan.renamed.get(video) not in failed_ids
    }
    removed = remove_videos(opened.path, gone, only_from=gone) if gone else []
    forget_failures_of_deleted_files(opened.path)
    for video in read_failures(opened.path).keys() - plan.files.keys() if listed else ():
        forget_failure(opened.path, video)
    return Sync(opened.path, result, removed, out_of_reach=plan.out_of_reach, elsewhere=plan.elsewhere)


def remove(store: PathLike | Url, ids: str | Iterable[str], *, yes: Consent = False) -> Removal:
    """Hide videos at once, with their labels and failures. `compact` then erases them.

    A video is named by its id or by its file's path. Removing needs `yes`, as for `sync`.
    """
    opened = open_store(store, skip_damaged=True)
    videos = _find(opened, [str(name) for name in as_list(ids)])
    entries = {video: opened.entry(video) for video in videos if video in opened}
    _list("To remove", {video: entries[video].source.path if video in entries else "" for video in videos})
    copies = {copy.id for entry in entries.values() for copy in opened.with_content(entry.source)} - set(videos)
    if copies:
        note(f"The same footage stays in the store as {some(sorted(copies))}.")
    _ask(yes, f"Remove {counted(len(videos), 'video')} from {opened.path}?")
    remove_videos(opened.path, videos)
    return Removal(opened.path, videos)


def compact(store: PathLike | Url) -> Compaction:
    """Erase removed and replaced videos from the store's files and from this user's cache, and join small shards."""
    from avfeat.extraction.cache import Eraser

    return compact_store(open_store(store).path, Eraser())


def merge(stores: PathLike | Url | Iterable[PathLike | Url], output: PathLike | Url) -> Merge:
    """Copy stores with equal specs into `output`, which may be new or hold videos already. Called again, it resumes."""
    target = locate(output)
    opened = [open_store(location) for location in dict.fromkeys(map(locate, as_list(stores))) if location != target]
    if not opened:
        raise UsageError("Name at least one store to merge, other than the output.")
    result = merge_stores(opened, target)
    if any(store.dataset for store in opened):
        from avfeat.datasets.query_features import merge_imported

        merge_imported([store.path for store in opened], target)
    return result


def _find(store: Store, names: list[str]) -> list[str]:
    """The ids that `names` mean, including those known only as failures, labels or staged features."""
    if not names:
        raise UsageError("Name at least one video to remove.")
    failures = read_failures(store.path)
    known = set(failures)
    if store.dataset:
        known |= store.dataset.videos.keys() | store.dataset.left_out.keys()
    known |= inspect(store.path, lambda catalog: {name for name in names if catalog.places(name)})
    videos = [name for name in names if name in known]
    if others := [name for name in names if name not in known]:
        stored = ((entry.id, entry.source.path) for entry in store.entries())
        matches = _matches(others, chain(stored, ((each.id, each.path) for each in failures.values())))
        if unknown := set(others) - matches.keys():
            raise AvfeatError(
                f"{store.path} has no video {some(sorted(unknown))}, so nothing was removed. "
                f"Name a video by its file's path or by its id, such as {next(iter(store), 'dogs/park.mp4')}."
            )
        videos += chain.from_iterable(matches.values())
    return list(dict.fromkeys(videos))


def _matches(names: list[str], videos: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """For each name, the ids of the (id, path) pairs with that path. Failing that, accents may be spelt otherwise."""
    paths = {str(locate(name)): name for name in names}
    composed = {normalize("NFC", form): name for path, name in paths.items() for form in (path, name)}
    exact, alike = defaultdict(list), defaultdict(list)
    for video, path in videos:
        if path in paths:
            exact[paths[path]].append(video)
        elif name := composed.get(normalize("NFC", path)) or composed.get(normalize("NFC", video)):
            alike[name].append(video)
    return alike | exact


def _announce(plan: SyncPlan) -> None:
    if plan.out_of_reach:
        note(f"Keeping {some(plan.out_of_reach)}: their drive or folder is absent, empty or unreadable.")
    if plan.elsewhere:
        note(f"Keeping {some(plan.elsewhere)}: their files are outside the folders named.")
    _list("To remove", {video: source.path for video, source in plan.gone.items() if video not in plan.renamed})
    _list("To remove under the old name", {old: f"now {new}" for old, new in plan.renamed.items()})


def _list(title: str, details: Mapping[str, str]) -> None:
    lines = [f"  {video} ({detail})" if detail else f"  {video}" for video, detail in details.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
    for line in [f"{title} ({len(details)}):", *lines] if lines else []:
        note(line)


def _ask(yes: Consent, question: str) -> None:
    if not (yes(question) if callable(yes) else yes):
        raise Cancelled("Nothing was changed. To agree in advance, pass --yes (in Python, yes=True).")
