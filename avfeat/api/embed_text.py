from collections.abc import Iterable, Mapping

import numpy as np

from avfeat.backbones.catalog import backbone_card
from avfeat.cards import feature_names
from avfeat.engines.text import text_encoder
from avfeat.errors import UsageError
from avfeat.files import PathLike, as_list


def embed_text(
    texts: str | Iterable[str], *, features: str = "clip", weights: Mapping[str, PathLike] | None = None
) -> np.ndarray:
    """One row per text, in the same space as the picture feature `features`: (texts, width) float32.

    Like stored features, the rows are not normalised. The network stays loaded for later calls.
    """
    texts, names, given = as_list(texts), feature_names(features), dict(weights or {})
    if len(names) != 1:
        raise UsageError(f"embed_text takes one feature, such as clip, not {features!r}.")
    for text in texts:
        if not isinstance(text, str):
            raise UsageError(f"embed_text takes strings, not {text!r}.")
    name = backbone_card(names[0]).name
    checkpoint = given.pop(name, None)
    if given:
        raise UsageError(f"weights names {', '.join(given)}, but the feature is {name}.")
    return text_encoder(names[0], checkpoint).embed(texts)
