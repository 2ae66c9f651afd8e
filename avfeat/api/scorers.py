"""From a query to its scorer."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from avfeat.api.videos import MOST_SECONDS_TO_COMPLETE, Videos
from avfeat.backbones.catalog import backbone_card
from avfeat.cards import BackboneCard
from avfeat.engines import text
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike
from avfeat.observer import note
from avfeat.search.bank import Bank
from avfeat.search.calibration import calibration_for
from avfeat.search.combined import AllOf, AnyOf, Without
from avfeat.search.highlights import MEASURES, HighlightScorer
from avfeat.search.language import check_language
from avfeat.search.pictures import Pictures
from avfeat.search.query import Query
from avfeat.search.scorer import Scorer
from avfeat.search.seen import GroundingScorer, LikeScorer, prompt_scorer
from avfeat.store import Spec, Store

if TYPE_CHECKING:
    import numpy as np

    from avfeat.learning.run import Run

DEFAULT_FEATURE = "clip"


class Scorers:
    """Makes scorers for one set of videos. Each asks only for the tracks that its query needs."""

    def __init__(
        self, videos: Videos, run: "Run | None", features: list[str], weights: Mapping[str, PathLike], device: str
    ) -> None:
        self.videos, self.run, self.features, self.weights, self.device = videos, run, features, weights, device
        self._pictures: dict[str, Pictures] = {}

    def for_query(self, query: Query) -> AnyOf:
        run_reads_prompts = bool(query.run and self.run and self.run.method.takes_query and query.prompts)
        if query.avoid or (query.prompts and not run_reads_prompts):
            self.pictures(for_text=True)  # chosen first, so that every part of the query looks at the same feature
        shared = self._conditions(query, with_run=not run_reads_prompts)
        scorer_of = self._trained_prompt_scorer if run_reads_prompts else self._prompt_scorer
        avoided = [self._prompt_scorer(prompt) for prompt in query.avoid]
        scorers = {}
        for each in query.each_prompt():
            parts = [*map(scorer_of, each.prompts), *shared] or [self._highlight_scorer()]
            scorer = parts[0] if len(parts) == 1 else AllOf(parts)
            scorers[str(each)] = Without(scorer, avoided) if avoided else scorer
        return AnyOf(scorers)

    def grounding(self, prompt: "str | np.ndarray") -> Scorer:
        """For a text, or its embedding, that is known to describe part of each video that it is put to."""
        return GroundingScorer(self.pictures(for_text=True), prompt)

    def prepare(self, prompts: Sequence[str]) -> None:
        """Embed many prompts at once, ahead of their scorers."""
        bank = self.pictures(for_text=True).bank
        assert bank
        bank.prepare(prompts)

    def pictures(self, for_text: bool = False) -> Pictures:
        """The picture feature to search by: one that reads text if there is one, or if `for_text`."""
        feature = self._text_feature
        if not feature and not for_text and not self._pictures:
            feature = next((name for name, spec in self._specs.items() if _describes_pictures(spec)), None)
            if feature:
                self._pictures[feature] = Pictures(feature, calibration_for(feature), bank=None)
        known = next((each for each in reversed(self._pictures.values()) if each.bank or not for_text), None)
        if known:
            return known
        if not feature and self.features:
            self._refuse_named_features()
        card, encoder = text_encoder(self.videos.store, [feature or DEFAULT_FEATURE], self.weights)
        calibration = calibration_for(card.name)
        self._pictures[card.name] = Pictures(card.name, calibration, Bank(encoder, calibration))
        return self._pictures[card.name]

    def _refuse_named_features(self) -> None:
        if pictures := [name for name, spec in self._specs.items() if _describes_pictures(spec)]:
            raise UsageError(f"{pictures[0]} cannot read prompts. Add clip to --features, or leave that option out.")

    @cached_property
    def _specs(self) -> dict[str, Spec]:
        """The features on offer: those that the user named, or else the store's or the run's."""
        if self.features:
            store = self.videos.store
            stored = {} if store is None else store.specs
            return self.videos.specs(name if name in stored else backbone_card(name).name for name in self.features)
        if self.videos.store is not None:
            return dict(self.videos.store.specs)
        return dict(self.run.record.specs) if self.run else {}

    @cached_property
    def _text_feature(self) -> str | None:
        # A stored name that looks like a card's path is never opened as one: only the user may name code to run.
        names = self.features or [name for name in self._specs if not name.lower().endswith(".toml")]
        return next((name for name in names if text.reads_text(name)), None)

    def _prompt_scorer(self, prompt: str) -> Scorer:
        pictures = self.pictures(for_text=True)
        assert pictures.bank
        if pictures.bank.encoder.languages == "en":
            check_language(prompt, pictures.feature)
        return prompt_scorer(pictures, prompt)

    def _trained_prompt_scorer(self, prompt: str) -> Scorer:
        from avfeat.datasets.query_features import encoder_for
        from avfeat.learning.scoring import check_specs, query_scorer

        assert self.run
        specs = self.run.record.specs
        check_specs(self.run, self.videos.specs(specs), "this command")
        encoder = encoder_for(specs, self.weights)
        if encoder.languages == "en":
            check_language(prompt, encoder.card.name)
        return query_scorer(self.run, encoder.states([prompt])[0], self.weights)

    def _conditions(self, query: Query, with_run: bool) -> list[Scorer]:
        """A scorer for each part of the query but its prompts."""
        parts: list[Scorer] = []
        if with_run and query.run and self.run:
            parts.append(self._run_scorer(self.run, query))
        if query.like:
            from avfeat.api.examples import example_vector

            pictures = self.pictures()
            parts.append(LikeScorer(pictures, example_vector(query.like, pictures.feature, self.videos)))
        if query.said:
            from avfeat.search.words import WordsScorer

            parts.append(WordsScorer(query.said))
        if query.sound:
            from avfeat.search.sounds import sound_scorer

            specs = {} if self.videos.store is None else self.videos.store.specs
            parts.append(sound_scorer(query.sound, specs, self.weights))
        return parts

    def _run_scorer(self, run: "Run", query: Query) -> Scorer:
        from avfeat.learning.scoring import RunScorer, check_specs

        store = self.videos.store
        check_specs(run, self.videos.specs(run.record.specs), "this command" if store is None else store.path)
        labels = store.dataset.videos if store is not None and store.dataset else {}
        return RunScorer(
            run,
            adapt=query.adapt,
            topic=query.topic,
            settings=query.settings,
            tags={video: row.topic for video, row in labels.items()},
        )

    def _highlight_scorer(self) -> Scorer:
        store, on_clips = self.videos.store, {name: spec for name, spec in self._specs.items() if spec.kind == "clips"}
        has_pictures = any(map(_describes_pictures, on_clips.values()))
        imported = any(spec.imported for spec in on_clips.values())
        looks = bool(self._text_feature) or not (has_pictures or imported)
        measures = [name for name in MEASURES if store is None or _can_have(store, name)]
        if (lacking := [name for name in MEASURES if name not in measures]) and not imported:
            note(f"Highlights are chosen better if you extract `--features {','.join(lacking)}` into the store.")
        activations = [name for name in on_clips if not name.startswith(("clip", "hf:", "whisper"))]
        return HighlightScorer(
            self.pictures(for_text=True) if looks else None,
            picture_features=[name for name in activations if on_clips[name].modality == "picture"],
            sound_features=[name for name in activations if on_clips[name].modality == "sound"],
            measures=measures,
        )


def _describes_pictures(spec: Spec) -> bool:
    return spec.kind == "clips" and spec.modality == "picture"


def _can_have(store: Store, track: str) -> bool:
    """Whether all of a store's videos have a track, or are few enough and at hand to compute it for."""
    if track in store.specs and not store.lacking([track]):
        return True
    seconds = 0.0
    for entry in store.entries():
        seconds += entry.seconds
        if seconds > MOST_SECONDS_TO_COMPLETE or not entry.source.path:
            return False
    return any(Path(entry.source.path).is_file() for entry in store.entries())


def text_encoder(
    store: Store | None, names: list[str], weights: Mapping[str, PathLike]
) -> tuple[BackboneCard, text.TextEncoder]:
    """The text side of the very model that made a store's features."""
    specs = {} if store is None else store.specs
    feature = next((name for name in names or specs if text.reads_text(name)), DEFAULT_FEATURE)
    card = backbone_card(feature)
    if store is not None and card.name not in specs and all(spec.imported for spec in specs.values()):
        raise AvfeatError(f"Prompts need CLIP features, and {store.path} has {', '.join(specs)}. Extract clip.")
    return card, text.text_encoder(feature, weights.get(card.name), specs.get(card.name))
