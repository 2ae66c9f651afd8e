from collections.abc import Iterable, Mapping
from contextlib import closing

import numpy as np

from avfeat.extraction.estimate import estimate
from avfeat.extraction.inputs import find_inputs
from avfeat.extraction.plan import Task
from avfeat.extraction.producer import Producer
from avfeat.extraction.recipe import Recipe, resolve_recipe
from avfeat.extraction.shards import Shard, take_shard
from avfeat.extraction.storing import Extraction, extract_into_store
from avfeat.files import PathLike, as_list
from avfeat.storage import Location, locate
from avfeat.store import Store
from avfeat.store.manifest import check_place, is_store


def extract(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    pipeline: PathLike | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    clip_seconds: float | None = None,
    device: str | None = None,
    decoder: str | None = None,
    precision: str | None = None,
    audio_track: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
    drop_conflicting: bool = False,
    dry_run: bool = False,
) -> Extraction:
    """Extract features from files, folders, lists and manifests into the store `output`. Called again, it resumes.

    A video that cannot be read never raises: it is listed in the result's `failed`.
    """
    recipe = resolve_recipe(
        pipeline, features, weights, clip_seconds, device, decoder, precision=precision, audio_track=audio_track
    )
    store = locate(output)
    found = find_inputs(
        as_list(inputs), sound_files=recipe.needs_only_sound, store=store, shard=Shard.parse(shard) if shard else None
    )
    result = extract_files(
        found.files,
        store,
        recipe,
        shard=shard,
        ray=ray,
        retry_failed=retry_failed,
        overwrite=overwrite,
        drop_conflicting=drop_conflicting,
        dry_run=dry_run,
    )
    result.passed_over = found.passed_over
    return result


def extract_files(
    files: Mapping[str, Location],
    store: Location,
    recipe: Recipe,
    *,
    ranges: Mapping[str, np.ndarray] | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
    drop_conflicting: bool = False,
    dry_run: bool = False,
) -> Extraction:
    """`extract` for files whose ids, and perhaps clips, are already decided."""
    files = take_shard(files, shard) if shard else files
    task = Task(
        files, store, ranges or {}, retry_failed=retry_failed, overwrite=overwrite, drop_conflicting=drop_conflicting
    )
    check_place(store)  # before any download
    if is_store(store):
        recipe = recipe.as_stored(Store(store, skip_damaged=True).specs)
    if dry_run:
        return estimate(recipe, task)
    with closing(Producer(recipe, ray)) as producer:
        return extract_into_store(producer, task)
