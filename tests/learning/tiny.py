"""Small networks and batches in double precision."""

from importlib import import_module

import torch

from avfeat.cards import Pipeline, model_card
from avfeat.learning.settings import resolve
from avfeat.networks.clips import Clips, Shape

SMALL = {
    "jav": {"width": 16},
    "umt": {"width": 16, "heads": 2},
    "lowrank": {"width": 8, "inner": 4},
    "blend": {},
}


def settings(model="jav", **changes):
    return resolve(model_card(model), Pipeline(), changes)[0]


def network(model, **options):
    torch.manual_seed(0)
    module, _, name = model_card(model).network.partition(":")
    made = (
        getattr(import_module(module), name)(Shape(12, 6, 2), **model_card(model).options | SMALL[model] | options)
        .double()
        .eval()
    )
    for parameter in made.parameters():  # so that no weight hides behind a start at 0 or 1
        parameter.data += 0.1 * torch.randn_like(parameter)
    return made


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
