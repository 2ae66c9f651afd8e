"""A picture of a run's log."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from avfeat.files import replacing
from avfeat.learning.method import Epoch


def plot_curves(log: list[Epoch], path: Path, validation_name: str) -> None:
    """With one network per topic, each curve is their mean."""
    steps = list(dict.fromkeys((line.stage, line.epoch) for line in log))
    numbers = {step: number for number, step in enumerate(steps, 1)}
    losses: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    validation: dict[int, list[float]] = defaultdict(list)
    for line in log:
        number = numbers[line.stage, line.epoch]
        for name, loss in line.losses.items():
            losses[name][number].append(loss)
        if line.validation is not None:
            validation[number].append(line.validation)
    panels = {"Training loss": losses}
    if validation:
        panels[f"Validation: {validation_name}"] = {validation_name: validation}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, values in curves.items():
            axes.plot(list(values), [np.mean(each) for each in values.values()], marker=".", label=name)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
        _mark_stages(axes, steps)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def _mark_stages(axes: Axes, steps: list[tuple[str, int]]) -> None:
    for place, (stage, epoch) in enumerate(steps):
        if place and epoch == 1:
            axes.axvline(place + 0.5, color="grey", linestyle=":")
            axes.text(place + 0.7, 0.98, stage, transform=axes.get_xaxis_transform(), va="top", color="grey")
