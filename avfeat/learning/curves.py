"""A picture of a run's log."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from avfeat.files import replacing


def plot_curves(log: list[dict[str, Any]], path: Path, validation: str) -> None:
    """With a network a topic, each curve is their mean."""
    runs = [list(lines) for _, lines in groupby(log, key=lambda line: line["topic"])]
    rows = [[line["losses"] | {"": line["validation"]} for line in lines] for lines in runs]
    longest = max(runs, key=len)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    losses, figures = figure.subplots(1, 2)
    for name in dict.fromkeys(name for lines in rows for line in lines for name in line):
        seen = [
            [lines[i][name] for lines in rows if i < len(lines) and lines[i].get(name) is not None]
            for i in range(len(longest))
        ]
        means = [np.mean(values) if values else np.nan for values in seen]
        (losses if name else figures).plot(range(1, len(means) + 1), means, marker=".", label=name)
    for axes, title in ((losses, "Training loss"), (figures, f"Validation: {validation}")):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        for place, line in enumerate(longest):
            if place and line["epoch"] == 1:
                axes.axvline(place + 0.5, color="grey", linestyle=":")
                axes.text(
                    place + 0.7, 0.98, line["stage"], transform=axes.get_xaxis_transform(), va="top", color="grey"
                )
    if all(line["validation"] is None for line in log):
        figures.remove()
        losses.set_subplotspec(figure.add_gridspec()[0])
    losses.legend()
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)
