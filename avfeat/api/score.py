from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from avfeat.api.extract import extract_files
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.clip import TextEncoder
from avfeat.backbones.weights import find_checkpoint
from avfeat.cards import BackboneCard, feature_names, model_card
from avfeat.engines.devices import resolve_devices
from avfeat.errors import AvfeatError, UsageError, choose, some
from avfeat.extraction.inputs import find_videos
from avfeat.extraction.recipe import Recipe, resolve_recipe
from avfeat.files import PathLike, as_list, as_path, cache_dir, key_of, refuse_overwriting, write_json_lines
from avfeat.highlights.prompts import PromptScorer
from avfeat.highlights.scores import Scored
from avfeat.highlights.spans import Cut, best_moments
from avfeat.observer import Progress, note
from avfeat.store import Spec, Store, Video
from avfeat.store.failures import Failure
from avfeat.store.manifest import is_store

if TYPE_CHECKING:
    from avfeat.learning.run import Run

FORMATS = ("avfeat", "qvhighlights")
_TEST_TIME_SETTINGS = ("inner_steps", "inner_rate", "baseline_rate")


@dataclass(frozen=True)
class Scoring:
    path: Path
    videos: list[Scored]
    best: list[Cut]  # the ten best moments
    failed: list[Failure]  # videos that could not be read


@dataclass(frozen=True)
class _Source:
    store: Store
    ids: dict[str, str]  # a video's id in the store to its id in the scores
    failed: list[Failure] = field(default_factory=list)
    split: str = ""


def score(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    run: PathLike | None = None,
    prompt: str | Iterable[str] | None = None,
    avoid: str | Iterable[str] | None = None,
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
    """Score every clip of a store, or of videos, by a trained run or by a text prompt. `avoid` is the CLI's `--not`."""
    paths, target, names = [as_path(path) for path in as_list(inputs)], as_path(output), feature_names(features)
    wanted, avoided = ([text.strip() for text in as_list(texts)] for texts in (prompt, avoid))
    choose("format", format, FORMATS)
    if bool(run) == bool(wanted) or not all(wanted + avoided):
        raise UsageError("Pass either --run, or --prompt with some words.")
    if (run and avoided) or (wanted and (adapt or topic or settings)):
        raise UsageError("--not goes with --prompt; --adapt, --topic and --set go with --run.")
    stored = len(paths) == 1 and is_store(paths[0])
    if not stored and (subset or format != "avfeat" or any(map(is_store, paths))):
        raise UsageError("Name one store, or videos. --subset and --format need a store.")
    files = {} if stored else find_videos(paths)
    refuse_overwriting(
        target, [*filter(Path.is_file, paths), *paths[:stored], *files.values(), *map(as_path, as_list(run))]
    )
    trained = None
    if run:
        from avfeat.learning.run import load_run

        trained = load_run(as_path(run), resolve_devices(device)[0])
    if stored:
        source = _from_store(Store(paths[0]), trained, subset, split)
        refuse_overwriting(target, filter(None, (source.store.entry(video).source.path for video in source.store)))
    else:
        source = _from_videos(files, trained, names, weights, device)
    if trained:
        rows = _by_run(trained, source, adapt, topic, settings or {}, resolve_devices(device)[0])
    else:
        rows = _by_prompt(source, wanted, avoided, names, weights or {})
    lines = []
    with Progress("Scoring", len(source.ids)) as progress:
        for video, line in rows:
            labels = source.store.dataset.videos.get(video.id) if source.store.dataset else None
            line.video, line.times, line.source = source.ids[video.id], video.times.tolist(), video.source
            line.labels, line.split, line.subset = labels.target if labels else [], source.split, subset or ""
            lines.append(line)
            progress.update(len(lines), f"{len(lines)}/{len(source.ids)} videos")
    if reverted := [line.video for line in lines if line.adaptation == "reverted"]:
        note(f"Adaptation diverged or collapsed on {some(reverted)}, which keep their unadapted scores.")
    write_json_lines(target, lines if format == "avfeat" else _submission(source.store, lines))
    return Scoring(target, lines, best_moments(lines, 10), source.failed)


def _from_store(store: Store, run: "Run | None", subset: str | None, split: str | None) -> _Source:
    videos, dataset = list(store), store.dataset
    own = run.record if run and not split and run.record.dataset in ("labels", dataset and dataset.name) else None
    if subset and own and not (dataset and own.dataset == dataset.name and dataset.split(own.split).subset(subset)):
        videos, split = [video for video in own.videos.subset(subset) if video in store], own.split
    elif subset and dataset:
        split = own.split if own else split or dataset.default_split
        videos = dataset.split(split).subset(subset)
    elif subset:
        raise AvfeatError(f"{store.path} has no splits, so it has no {subset} subset. Leave out --subset.")
    if not videos:
        raise AvfeatError(f"{store.path} has no {subset + ' ' if subset else ''}videos to score.")
    return _Source(store, {video: video for video in videos}, split=split or (own.split if own else ""))


def _from_videos(
    files: Mapping[str, Path], run: "Run | None", names: list[str], weights: Mapping[str, PathLike] | None, device: str
) -> _Source:
    """Extract into the cache, where a video's id is its whole path."""
    recipe = (
        _recipe_of(run.record.specs, names, weights, device)
        if run
        else resolve_recipe(None, names or "clip", weights, device=device)
    )
    specs = recipe.specs({name: checkpoint.sha256 for name, checkpoint in recipe.checkpoints().items()})
    if run:
        from avfeat.learning.scoring import check_specs

        check_specs(run, specs, "this command")
    paths = {key_of(ascii(str(path))): path for path in files.values()}
    ids = dict(zip(paths, files, strict=True))
    cache = cache_dir() / "features" / key_of(specs)
    result = extract_files(paths, cache, recipe, ranges=_ranges(recipe, paths), retry_failed=True)
    failed = [msgspec.structs.replace(failure, id=ids.pop(failure.id)) for failure in result.failed]
    if not ids:
        raise AvfeatError(f"No video could be read. {failed[0].path}: {failed[0].cause}.")
    return _Source(Store(cache), ids, failed)


def _recipe_of(
    specs: Mapping[str, Spec], cards: list[str], weights: Mapping[str, PathLike] | None, device: str
) -> Recipe:
    spec = next(iter(specs.values()))
    if spec.imported:
        raise AvfeatError(
            "This run was trained on imported features, which avfeat cannot make from videos. Score a store."
        )
    given = {backbone_card(card).name: card for card in cards}
    seconds = float(spec.clips.removesuffix(" s")) if spec.clips.endswith(" s") else None
    return resolve_recipe(
        None, [given.get(name, name) for name in specs], weights, seconds, device, spec.decoder, spec.clips
    )


def _ranges(recipe: Recipe, paths: Mapping[str, Path]) -> dict[str, Any]:
    """A run trained on YouTube Highlights expects clips like that dataset's."""
    if recipe.clips != "youtube":
        return {}
    from avfeat.datasets.youtube import ranges_for
    from avfeat.media.probe import frame_rate, frame_times

    rates = {video: frame_rate(path) for video, path in paths.items()}
    return {video: ranges_for(len(frame_times(paths[video])), fps) for video, fps in rates.items() if fps}


def _by_run(
    run: "Run", source: _Source, adapt: str | None, topic: str | None, given: Mapping[str, Any], device: str
) -> Iterator[tuple[Video, Scored]]:
    from avfeat.learning.scoring import check_specs, score_videos
    from avfeat.learning.settings import check_adaptation, convert

    record, store = run.record, source.store
    check_specs(run, store.specs, store.path)
    changes = {choose("setting", key, _TEST_TIME_SETTINGS): value for key, value in given.items()}
    settings = convert(msgspec.structs.asdict(record.settings) | changes)
    method = check_adaptation(model_card(record.model), adapt or settings.adapt)
    tags = record.tags | {video: row.topic for video, row in (store.dataset.videos if store.dataset else {}).items()}
    known = record.topics
    topics = {video: tags.get(name) or name.partition("/")[0] for video, name in source.ids.items()}
    topics = {video: choose("topic", topic, known) if topic else tag * (tag in known) for video, tag in topics.items()}
    seen = {*record.videos.train, *record.videos.val}
    for outcome in score_videos(run, store, topics, method, settings, device):
        line = Scored(scores=outcome.scores.tolist(), topic=outcome.topic, adaptation=outcome.adaptation)
        line.unadapted = outcome.unadapted.tolist() if outcome.adaptation == method != "none" else []
        line.trained_on = source.ids[outcome.video.id] in seen
        yield outcome.video, line


def _by_prompt(
    source: _Source, wanted: list[str], avoided: list[str], names: list[str], weights: Mapping[str, PathLike]
) -> Iterator[tuple[Video, Scored]]:
    card, encoder = text_encoder(source.store, names, weights)
    texts = encoder.embed(wanted + avoided)
    scorer = PromptScorer(texts[: len(wanted)], texts[len(wanted) :])
    prompt = " | ".join(wanted) + "".join(f", not {text}" for text in avoided)
    for video in source.store.read_all(source.ids, [card.name]):
        yield video, Scored(scores=scorer(video.features[card.name]).astype(float).round(6).tolist(), prompt=prompt)


def text_encoder(store: Store, names: list[str], weights: Mapping[str, PathLike]) -> tuple[BackboneCard, TextEncoder]:
    """The text side of the very CLIP that made a store's features."""
    clips = names or [name for name in store.specs if name.partition(":")[0] == "clip"]
    card = backbone_card(clips[0]) if clips else None
    if not card or card.name not in store.specs or card.builder != "avfeat.backbones.clip":
        raise AvfeatError(f"Prompts need CLIP features, and {store.path} has {', '.join(store.specs)}. Extract clip.")
    checkpoint, spec = find_checkpoint(card, weights.get(card.name)), store.specs[card.name]
    if not spec.imported and checkpoint.sha256 != spec.weights:
        raise AvfeatError(f"{store.path} was extracted with other {card.name} weights. Name them with --weights.")
    return card, TextEncoder(card, checkpoint.path)


def _submission(store: Store, lines: list[Scored]) -> list[Scored]:
    if not store.dataset or store.dataset.name != "qvhighlights":
        raise AvfeatError(f"--format qvhighlights needs that dataset's queries; {store.path} has none.")
    videos = store.dataset.videos
    return [
        Scored(qid=query.qid, query=query.text, vid=line.video, pred_saliency_scores=line.scores)
        for line in lines
        if line.video in videos
        for query in videos[line.video].queries
    ]
