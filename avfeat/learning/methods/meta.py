"""Highlight-TTA (Islam, Paul and Rochan, 2024): both tasks jointly, then meta-auxiliary training (Algorithm 1)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from avfeat.errors import some
from avfeat.learning.adaptation import Adaptation, adapt_by_hallucination
from avfeat.learning.examples import collate
from avfeat.learning.inference import Detector
from avfeat.learning.method import Epoch, Stage, Task
from avfeat.learning.methods.supervised import Adapting, AdaptingSettings, primary_loss
from avfeat.learning.settings import Amount, Settings, Whole
from avfeat.networks.clips import Clips
from avfeat.networks.hallucination import Hallucinating, Streams, hallucination_loss


class MetaSettings(AdaptingSettings, frozen=True):
    adapt: str = "hallucination"
    joint_epochs: Whole = 5
    meta_epochs: Whole = 2
    meta_rate: Amount = 5e-5
    auxiliary_weight: Amount = 1.0
    inner_rate: Amount = 0.1
    second_order: bool = True
    permanent: Literal["shared", "hallucinators", "none"] = "shared"


class HighlightTTA(Adapting[MetaSettings]):
    settings_type: ClassVar[type[Settings]] = MetaSettings
    adaptations = ("hallucination", *Adapting.adaptations)
    scoring_settings = ("inner_rate", *Adapting.scoring_settings)

    def check_network(self, network: Any) -> None:
        if not isinstance(network, Hallucinating):
            raise ValueError('the method "meta" needs a subclass of Hallucinating; "supervised" takes any network')

    def stages(self, task: Task) -> list[Stage]:
        settings = self.settings
        joint = Stage(
            name="joint",
            epoch=partial(self._joint_epoch, task),
            validate=partial(self.validation_figure, task),
            epochs=settings.joint_epochs,
            rate=settings.rate,
            weight_decay=settings.weight_decay,
            keep_best=settings.keep == "best",
        )
        if not task.corpus.inputs.second or not any(task.corpus.store.entry(video).has_audio for video in task.fit):
            return [joint]  # With one modality there is nothing to adapt on.
        meta = replace(
            joint,
            name="meta",
            epoch=partial(self._meta_epoch, task),
            validate=partial(self.validation_figure, task, "hallucination"),
            epochs=settings.meta_epochs,
            rate=settings.meta_rate,
        )
        return [joint, meta]

    def verdict(self, log: Sequence[Epoch], dataset: str) -> str:
        verdict = super().verdict(log, dataset)
        fallbacks = [video for line in log for video in line.facts.get("fallbacks", ())]
        if fallbacks:
            turns = sum(line.facts.get("adaptations", 0) for line in log)
            verdict += (
                f" In meta-training, {len(fallbacks)} of {turns} adaptations diverged, and fell back to the "
                f"unadapted loss: {some(dict.fromkeys(fallbacks))}. log.jsonl lists them all."
            )
        return verdict

    def adapt(self, detector: Detector, adaptation: str, clips: Clips) -> Adaptation | None:
        if adaptation != "look-alikes" and not clips.has_audio.any():
            return None
        if adaptation != "hallucination":
            return super().adapt(detector, adaptation, clips)
        return adapt_by_hallucination(detector.network, clips, self.settings.inner_steps, self.settings.inner_rate)

    def inner_loop(self, network: Hallucinating, clips: Clips) -> Adaptation:
        """Lines 5 and 6, kept in the graph for line 9."""
        settings = self.settings
        with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
            return adapt_by_hallucination(
                network, clips, settings.inner_steps, settings.inner_rate, settings.second_order
            )

    def permanent_update(self, network: Hallucinating, clips: Clips) -> None:
        """Line 7."""
        if self.settings.permanent == "none":
            return
        shared = self.settings.permanent == "shared"
        parts = [network.hallucinators, network.encoders] if shared else [network.hallucinators]
        parameters = list({p: None for part in parts for p in part.parameters() if p.requires_grad})
        with torch.backends.cudnn.flags(enabled=False):  # Its recurrent layers have no gradient with dropout off.
            with torch.set_grad_enabled(shared):
                streams = network.encode(clips)
            loss = auxiliary_loss(network, streams, clips).sum()
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=self.settings.inner_rate)

    def _joint_epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        network, weight = task.network.train(), self.settings.auxiliary_weight
        for batch in task.corpus.epoch(task.fit, self.settings, random):
            clips, target = collate(batch, task.corpus.device)
            streams = network.encode(clips)
            losses = {"primary": primary_loss(network.detect(streams, clips), target, clips.mask).mean()}
            if weight and any(example.has_audio for example in batch):
                losses["auxiliary"] = auxiliary_loss(network, streams, clips).mean()
            (losses["primary"] + weight * losses.get("auxiliary", 0)).backward()
            yield {name: loss.item() for name, loss in losses.items()}

    def _meta_epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        """Dropout is off, as in the adaptation that this stage rehearses. Videos go in turn, as line 7 requires."""
        network = task.network.eval()
        shared_and_primary = [
            parameter
            for name, parameter in network.named_parameters()
            if parameter.requires_grad and not name.startswith("hallucinators.")
        ]
        task.facts.update(adaptations=0, fallbacks=[])
        for batch in task.corpus.epoch(task.fit, self.settings, random):
            primary, auxiliary = [], []
            for example in batch:  # line 4
                clips, target = collate([example], task.corpus.device)
                adapted = self.inner_loop(network, clips)
                diverged, logits = bool(adapted.diverged()), adapted.logits
                task.facts["adaptations"] += 1
                if diverged:  # `score` would leave this video unadapted, so that is how it trains.
                    task.facts["fallbacks"].append(example.video)
                    with torch.backends.cudnn.flags(enabled=False):
                        logits = network(clips)
                loss = primary_loss(logits, target, clips.mask).sum()
                loss.backward(inputs=shared_and_primary)  # this video's term of line 9, before line 7 moves the weights
                if example.has_audio and not diverged:
                    self.permanent_update(network, clips)
                assert adapted.losses is not None
                primary.append(loss.item())
                auxiliary.append(adapted.losses[0].item())
            yield {"primary": float(np.mean(primary)), "auxiliary": float(np.mean(auxiliary))}


def auxiliary_loss(network: Hallucinating, streams: Streams, clips: Clips) -> Tensor:
    """L_aux of each video (line 5)."""
    return hallucination_loss(network.hallucinate(streams, clips), [stream.detach() for stream in streams], clips)


METHOD = HighlightTTA
