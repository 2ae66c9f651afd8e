"""The training loop. Each epoch is seeded by its place in the run, so a resumed run ends where an unbroken one does."""

import math
import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import torch
from torch import Tensor

from avfeat.cards import model_card
from avfeat.errors import AvfeatError
from avfeat.files import key_of, write_json_lines
from avfeat.learning.adaptation import fisher_information
from avfeat.learning.examples import Corpus, collate
from avfeat.learning.run import CHECKPOINT, LOG, WEIGHTS, Record, prefixed, save_tensors, under
from avfeat.learning.stages import Stage, Task
from avfeat.networks.hallucination import Hallucinating
from avfeat.observer import Progress

CHECKPOINT_SECONDS = 20.0
_FISHER_VIDEOS = 32
_GRADIENT_NORM = 10.0


class Trainer:
    def __init__(self, folder: Path, record: Record, corpus: Corpus) -> None:
        self.folder, self.record, self.corpus = folder, record, corpus
        self.method = model_card(record.model).method
        self.log: list[dict[str, Any]] = []  # a line a finished epoch
        self.finished: dict[str, Tensor] = {}  # the networks that are done
        self.resumed: dict[str, Tensor] = {}  # the network, optimiser and best epoch of the stage in hand
        self.saved_at = time.monotonic()
        if (folder / CHECKPOINT).exists():
            with safetensors.safe_open(folder / CHECKPOINT, "pt", corpus.device) as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                self.log = msgspec.json.decode(file.metadata()["notes"])
            self.finished, self.resumed = under(tensors, "finished."), under(tensors, "current.")

    def train(self) -> list[dict[str, Any]]:
        members = self.record.members
        self.corpus.inputs.fit(self.corpus.store, self.record.videos.train)
        self.finished |= prefixed(self.corpus.inputs.statistics, "inputs.")
        with Progress("Training", 1) as self.progress, torch.random.fork_rng(self._gpus()):
            for number, topic in enumerate(members):
                if under(self.finished, f"{number}."):
                    continue
                self._seed(topic)
                task = self._task(topic)
                stages = [s for s in import_module(f"avfeat.learning.{self.method}").stages(task) if s.epochs]
                if not stages:
                    raise AvfeatError("Every stage has 0 epochs, so there is nothing to train.")
                self.progress.total = len(members) * sum(stage.epochs for stage in stages)
                last = self.log[-1]["stage"] if self.log and self.log[-1]["topic"] == topic else stages[0].name
                for stage in stages[[stage.name for stage in stages].index(last) :]:
                    self._run_stage(task, stage)
                self.finished |= prefixed(task.network.state_dict(), f"{number}.network.")
                self.finished |= prefixed(self._fisher(task), f"{number}.fisher.")
        write_json_lines(self.folder / LOG, self.log)
        save_tensors(self.folder / WEIGHTS, self.finished)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return self.log

    def _task(self, topic: str) -> Task:
        record = self.record
        fit, validate = (
            [video for video in videos if not topic or self.method == "weak" or record.tags.get(video) == topic]
            for videos in (record.videos.train, record.videos.val)
        )
        network = record.new_network().to(self.corpus.device)
        return Task(network, topic, fit, validate, self.corpus, record.dataset, record.settings)

    def _run_stage(self, task: Task, stage: Stage) -> None:
        network, settings = task.network, task.settings
        optimiser = torch.optim.Adam(network.parameters(), stage.rate, weight_decay=settings.weight_decay, fused=True)
        lines = [line for line in self.log if (line["topic"], line["stage"]) == (task.topic, stage.name)]
        best = self._restore(network, optimiser) if lines else {}
        for epoch in range(len(lines) + 1, stage.epochs + 1):
            started, losses = time.monotonic(), defaultdict(list)
            for batch in stage.epoch(self._seed(task.topic, stage.name, epoch)):
                norm = torch.nn.utils.clip_grad_norm_(network.parameters(), _GRADIENT_NORM, foreach=True)
                if not math.isfinite(norm + sum(batch.values())):
                    raise AvfeatError(
                        f"Training diverged in {stage.name} epoch {epoch}. Lower the rate with --set, and --overwrite."
                    )
                optimiser.step()
                optimiser.zero_grad()
                for name, loss in batch.items():
                    losses[name].append(loss)
            figure = stage.validate()
            if figure is not None and settings.keep == "best" and all(figure >= line["validation"] for line in lines):
                best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            means = {name: float(np.mean(values)) for name, values in losses.items()}
            line = {"topic": task.topic, "stage": stage.name, "epoch": epoch, "losses": means, "validation": figure}
            lines.append(line | {"seconds": round(time.monotonic() - started, 3)})
            self.log.append(lines[-1])
            detail = f"{task.topic} {stage.name} epoch {epoch}/{stage.epochs}, loss {sum(means.values()):.3f}".strip()
            self.progress.update(len(self.log), detail + ("" if figure is None else f", validation {figure:.2f}"))
            if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                self._save(network, optimiser, best)
        if best:
            network.load_state_dict(best)

    def _save(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer, best: dict[str, Tensor]) -> None:
        current = prefixed(network.state_dict(), "network.") | prefixed(best, "best.")
        for index, state in optimiser.state_dict()["state"].items():
            current |= prefixed(state, f"optimiser.{index}.")
        tensors = prefixed(self.finished, "finished.") | prefixed(current, "current.")
        save_tensors(self.folder / CHECKPOINT, tensors, self.log)
        write_json_lines(self.folder / LOG, self.log)
        self.saved_at = time.monotonic()

    def _restore(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
        network.load_state_dict(under(self.resumed, "network."))
        saved = optimiser.state_dict()
        states = {index: under(self.resumed, f"optimiser.{index}.") for index in saved["param_groups"][0]["params"]}
        optimiser.load_state_dict(saved | {"state": {index: state for index, state in states.items() if state}})
        return under(self.resumed, "best.")

    def _fisher(self, task: Task) -> dict[str, Tensor]:
        if not isinstance(task.network, Hallucinating):
            return {}
        random, corpus = self._seed(task.topic, "fisher"), self.corpus
        videos = (
            corpus.crop(str(v), task.settings.window, random) for v in random.permutation(task.fit)[:_FISHER_VIDEOS]
        )
        return fisher_information(task.network.eval(), (collate([video], corpus.device)[0] for video in videos))

    def _seed(self, *place: object) -> np.random.Generator:
        seed = int(key_of(self.record.seed, *place), 16)
        torch.manual_seed(seed)
        return np.random.default_rng(seed)

    def _gpus(self) -> list[str]:
        return [self.corpus.device] if self.corpus.device.startswith("cuda") else []
