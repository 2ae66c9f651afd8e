"""A dry run: what an extraction would do, from the store and from a sample of the files' headers."""

from avfeat.backbones.weights import cached_path
from avfeat.extraction.plan import Task, make_plan
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.storing import Extraction
from avfeat.media.probe import rough_file_seconds
from avfeat.store import Store
from avfeat.store.manifest import is_store

_SAMPLE_FILES = 500
_BYTES_PER_CLIP = 17  # its start, its end and its damage flag
_PARTIAL_CLIP = 0.375  # what a video's short last clip adds to its count, on average


def estimate(recipe: Recipe, task: Task) -> Extraction:
    plan = make_plan(task, recipe.specs(_known_hashes(recipe, task)), recipe.precision)
    result = Extraction.planned(task.store, plan)
    result.done = [job.id for job in plan.jobs]
    result.replaced = [video for video in result.done if video in plan.replacing]
    result.dropped = plan.update.to_drop
    sample = plan.jobs[:: len(plan.jobs) // _SAMPLE_FILES + 1]
    for job in sample:
        if seconds := rough_file_seconds(job.path):
            stands_for = len(plan.jobs) / len(sample)
            row_bytes = 4 * sum(recipe.cards[name].width for name in job.features) + _BYTES_PER_CLIP
            result.video_seconds += stands_for * seconds
            result.expected_bytes += round(stands_for * (seconds / recipe.clip_seconds + _PARTIAL_CLIP) * row_bytes)
    return result


def _known_hashes(recipe: Recipe, task: Task) -> dict[str, str]:
    """A dry run downloads nothing: weights that are not here are taken to be those that the store was made with."""
    stored = Store(task.store, skip_damaged=True).specs if is_store(task.store) else {}
    hashes = {}
    for name, card in recipe.cards.items():
        if name in recipe.given_weights or not card.weights.file or cached_path(card).exists():
            hashes[name] = recipe.checkpoint(name).sha256
        else:
            hashes[name] = stored[name].weights if name in stored else ""
    return hashes
