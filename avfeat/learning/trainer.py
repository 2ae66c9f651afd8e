"""The training loop. Each epoch is seeded by its place in the run, so a resumed run ends where an unbroken one does."""

import math
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import torch
from torch import Tensor

from avfeat.errors import AvfeatError
from avfeat.files import key_of, write_json_lines
from avfeat.learning.examples import Corpus
from avfeat.learning.method import Epoch, Stage, Task
from avfeat.learning.plan import Plan
from avfeat.learning.prefixes import prefixed, under
from avfeat.learning.run import CHECKPOINT, LOG, WEIGHTS, save_tensors
from avfeat.observer import Progress

CHECKPOINT_SECONDS = 20.0
_GRADIENT_NORM = 10.0


class Trainer:
    def __init__(self, folder: Path, plan: Plan, device: str) -> None:
        self.folder, self.plan, self.device = folder, plan, device
        self.blueprint, self.record = plan.blueprint, plan.blueprint.record
        self.corpus = Corpus(plan.store, self.blueprint.inputs, plan.labels, device)
        self.log: list[Epoch] = []
        self.finished: dict[str, Tensor] = {}  # the networks that are done
        self.resumed: dict[str, Tensor] = {}  # the network, optimiser and best epoch of the interrupted stage
        self.saved_at = time.monotonic()
        if (folder / CHECKPOINT).exists():
            with safetensors.safe_open(folder / CHECKPOINT, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                self.log = msgspec.json.decode(file.metadata()["notes"], type=list[Epoch])
            self.finished, self.resumed = under(tensors, "finished."), under(tensors, "current.")

    def train(self) -> list[Epoch]:
        inputs = self.blueprint.inputs
        inputs.fit(self.plan.store, self.record.videos.train)
        self.finished |= prefixed(inputs.statistics, "inputs.")
        gpus = [self.device] if self.device.startswith("cuda") else []
        with Progress("Training", 1) as self.progress, torch.random.fork_rng(gpus):
            for number, topic in enumerate(self.blueprint.members):
                if not under(self.finished, f"{number}."):
                    self.finished |= prefixed(self._train_network(topic), f"{number}.")
        write_json_lines(self.folder / LOG, self.log)
        save_tensors(self.folder / WEIGHTS, self.finished)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return self.log

    def _train_network(self, topic: str) -> dict[str, Tensor]:
        method, videos = self.blueprint.method, self.record.videos
        self._seed(topic)
        task = Task(
            network=self.blueprint.new_network().to(self.device),
            topic=topic,
            fit=method.videos_for(topic, videos.train, self.plan.labels),
            validate=method.videos_for(topic, videos.val, self.plan.labels),
            corpus=self.corpus,
            dataset=self.record.dataset,
            unlabelled=self.plan.unlabelled,
            weights=self.plan.weights,
        )
        stages = [stage for stage in method.stages(task) if stage.epochs]
        if not stages:
            raise AvfeatError("Every stage has 0 epochs, so there is nothing to train.")
        self.progress.total = len(self.blueprint.members) * sum(stage.epochs for stage in stages)
        first = 0
        if self.log and self.log[-1].topic == topic:
            first = [stage.name for stage in stages].index(self.log[-1].stage)
        for stage in stages[first:]:
            self._run_stage(task, stage)
        return prefixed(task.network.state_dict(), "network.") | method.extras(task, self._seed(topic, "extras"))

    def _run_stage(self, task: Task, stage: Stage) -> None:
        network, optimiser = task.network, None
        if stage.rate:
            optimiser = torch.optim.Adam(network.parameters(), stage.rate, weight_decay=stage.weight_decay, fused=True)
        lines = [line for line in self.log if (line.topic, line.stage) == (task.topic, stage.name)]
        best = self._restore(network, optimiser) if lines else {}
        for number in range(len(lines) + 1, stage.epochs + 1):
            line = self._run_epoch(task, stage, number, optimiser)
            if stage.keep_best and _is_best(line, lines):
                best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            lines.append(line)
            self.log.append(line)
            if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                self._save(network, optimiser, best)
            self.progress.update(len(self.log), _detail(line, stage))
        if best:
            network.load_state_dict(best)

    def _run_epoch(self, task: Task, stage: Stage, number: int, optimiser: torch.optim.Optimizer | None) -> Epoch:
        started, losses = time.monotonic(), defaultdict(list)
        task.facts.clear()
        if optimiser and stage.anneal:
            optimiser.param_groups[0]["lr"] = stage.rate * (1 + math.cos(math.pi * (number - 1) / stage.epochs)) / 2
        for batch in stage.epoch(self._seed(task.topic, stage.name, number)):
            norm = torch.nn.utils.clip_grad_norm_(task.network.parameters(), _GRADIENT_NORM)
            if not math.isfinite(norm + sum(batch.values())):
                raise AvfeatError(
                    f"Training diverged in {stage.name} epoch {number}. Lower the rate with --set, and --overwrite."
                )
            if optimiser:
                optimiser.step()
            task.network.zero_grad()
            for name, loss in batch.items():
                losses[name].append(loss)
        return Epoch(
            topic=task.topic,
            stage=stage.name,
            epoch=number,
            losses={name: float(np.mean(values)) for name, values in losses.items()},
            validation=stage.validate(),
            seconds=round(time.monotonic() - started, 3),
            facts=dict(task.facts),
        )

    def _save(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer | None, best: dict[str, Tensor]) -> None:
        current = prefixed(network.state_dict(), "network.") | prefixed(best, "best.")
        if optimiser:
            for index, state in optimiser.state_dict()["state"].items():
                current |= prefixed(state, f"optimiser.{index}.")
        tensors = prefixed(self.finished, "finished.") | prefixed(current, "current.")
        save_tensors(self.folder / CHECKPOINT, tensors, self.log)
        write_json_lines(self.folder / LOG, self.log)
        self.saved_at = time.monotonic()

    def _restore(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer | None) -> dict[str, Tensor]:
        """Load the checkpoint's state, and return its best epoch's weights."""
        network.load_state_dict(under(self.resumed, "network."))
        if optimiser:
            saved = optimiser.state_dict()
            states = {i: under(self.resumed, f"optimiser.{i}.") for i in saved["param_groups"][0]["params"]}
            optimiser.load_state_dict(saved | {"state": {i: state for i, state in states.items() if state}})
        return under(self.resumed, "best.")

    def _seed(self, *place: object) -> np.random.Generator:
        seed = int(key_of(self.record.seed, *place), 16)
        torch.manual_seed(seed)
        return np.random.default_rng(seed)


def _is_best(line: Epoch, earlier: list[Epoch]) -> bool:
    figures = [each.validation for each in earlier if each.validation is not None]
    return line.validation is not None and line.validation >= max(figures, default=-math.inf)


def _detail(line: Epoch, stage: Stage) -> str:
    detail = f"{line.topic} {line.stage} epoch {line.epoch}/{stage.epochs}, loss {sum(line.losses.values()):.3f}"
    if line.validation is not None:
        detail += f", validation {line.validation:.2f}"
    return detail.strip()
