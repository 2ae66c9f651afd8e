"""Small networks and batches in double precision."""

from pathlib import Path

import torch

from avfeat.cards import Pipeline
from avfeat.learning.models import find_model
from avfeat.learning.settings import resolve
from avfeat.networks.clips import Clips, Shape

GRU = str(Path(__file__).parents[1] / "toys" / "gru.toml")
SMALL = {
    "jav": {"width": 16},
    "umt": {"width": 16, "heads": 2},
    "lowrank": {"width": 8, "inner": 4},
    "blend": {},
    GRU: {},
}


def method(model="jav", **changes):
    found = find_model(model)
    return found.method_type(resolve(found.card, found.method_type.settings_type, Pipeline(), changes)[0])


def network(model, **options):
    torch.manual_seed(0)
    found = find_model(model)
    return shaken(found.new_network(method(model), Shape(12, 6, 2), found.card.options | SMALL[model] | options))


def shaken(made):
    for parameter in made.double().parameters():  # so that no weight hides behind a start at 0 or 1
        parameter.data += 0.1 * torch.randn_like(parameter)
    return made.eval()


def batch(lengths, silent=()):
    """The padding holds noise, not zeros."""
    torch.manual_seed(1)
    count, size = len(lengths), max(lengths)
    mask = torch.arange(size) < torch.tensor(lengths)[:, None]
    picture, sound, position = (torch.randn(count, size, *width, dtype=torch.double) for width in ([12], [6], []))
    return Clips(
        picture,
        sound,
        mask,
        torch.tensor([n not in silent for n in range(count)]),
        position,
        torch.arange(count) % 3 - 1,
    )


def one(clips, row):
    length = int(clips.mask[row].sum())
    return Clips(*(x[row : row + 1, :length] if x.ndim > 1 else x[row : row + 1] for x in clips))
