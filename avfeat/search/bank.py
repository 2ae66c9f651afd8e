"""Fixed sentences that a clip is compared with, to learn what a prompt's cosine is worth on it.

Some pictures are near every text (they are "hubs"), and some texts are near every picture. Comparing with a bank of
other sentences corrects for both (Bogolin et al., 2022, "Cross Modal Retrieval with Querybank Normalisation").
"""

import io
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import resources

import numpy as np

from avfeat.engines.text import TextEncoder
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of, write_bytes
from avfeat.observer import note
from avfeat.search.calibration import Calibration
from avfeat.search.maths import soft_maximum, unit

_NAME_TEMPLATES = ("a photo of {}",)
_BANK_TEMPLATES = ("a photo of {}", "{}")
_SENTENCE_TEMPLATES = ("a photo of {}", "{}", "a video of {}", "a screenshot from a video: {}")
_SECTIONS_WITH_TEMPLATES = ("everyday", "screens", "people", "no people")
_MOST_WORDS_IN_A_NAME = 4
_HUB_SHARPNESS = 40
_GENERALITY_WEIGHT = 0.35
_LEAST_GENERALITY = -0.018  # Adjectives make a prompt unusual, but add little to its cosine where it is true.
_SENTENCE_BIAS = 0.008  # A mean of several templates is nearer to every picture than any one of them is.
_PROBE_SHARPNESS, _PEOPLE_SHARPNESS = 100, 50
_WHITENING_RIDGE = 3  # in mean eigenvalues
_ASKING_COSINE = 0.4
_QUOTATIONS = (
    'the words "{}" written in large letters',
    'a title card that says "{}"',
    'white text on a black background that reads "{}"',
    'a slide with the heading "{}"',
)


class Bank:
    """bank.txt in one model's space. It is embedded once and kept in the cache."""

    def __init__(self, encoder: TextEncoder, calibration: Calibration) -> None:
        self.encoder, self.calibration = encoder, calibration
        sections = _read_sections()
        self.key = key_of(encoder.key, sections, _BANK_TEMPLATES, _QUOTATIONS)
        self.sections = _kept_vectors(encoder, sections, self.key)
        self.sentences = np.concatenate([self.sections["everyday"], self.sections["screens"]])
        self.centre = self.sentences.mean(axis=0)
        self._prompts: dict[str, np.ndarray] = {}

    def prepare(self, prompts: Sequence[str]) -> None:
        """Embed many prompts at once, which is faster than one by one."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._prompts]
        names = [prompt for prompt in new if not _is_sentence(prompt)]
        sentences = [prompt for prompt in new if _is_sentence(prompt)]
        for texts, templates in ((names, _NAME_TEMPLATES), (sentences, _SENTENCE_TEMPLATES)):
            self._prompts.update(zip(texts, _embed(self.encoder, texts, templates), strict=True))

    def embed(self, prompt: str) -> np.ndarray:
        self.prepare([prompt])
        return self._prompts[prompt]

    def hubness(self, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to subtract from each clip's cosines, and the number of the sentence that describes it best."""
        cosines = clips @ self.sentences.T
        hubness = self.calibration.hub_weight * soft_maximum(cosines, _HUB_SHARPNESS)
        return hubness, cosines.argmax(axis=1).astype(np.int16)

    def offset(self, vector: np.ndarray, prompt: str = "") -> float:
        """What to add to a prompt's cosines. A true "an animal" has a lower cosine than a true "a red panda"."""
        generality = max(_GENERALITY_WEIGHT * float((vector - self.centre) @ self.centre), _LEAST_GENERALITY)
        return generality - _SENTENCE_BIAS if _is_sentence(prompt) else generality

    def filler(self, clips: np.ndarray) -> np.ndarray:
        """How far each clip is past the line between footage and a title card or a blank frame; 0 if it is not."""
        sections = self.sections
        footage = soft_maximum(clips @ sections["footage"].T, _PROBE_SHARPNESS)
        title = clips @ sections["title direction"] - footage - self.calibration.title
        blank = clips @ sections["blank"].mean(axis=0) - footage - self.calibration.blank
        pattern = (clips @ sections["patterns"].T).max(axis=1) - footage - self.calibration.pattern
        return np.max([title, 3 * blank, 3 * pattern, np.zeros_like(title)], axis=0)

    def people(self, clips: np.ndarray) -> np.ndarray:
        """How much nearer each clip is to scenes with people than to scenes without."""
        with_them, without = (self.sections[name] for name in ("people", "no people"))
        return soft_maximum(clips @ with_them.T, _PEOPLE_SHARPNESS) - soft_maximum(clips @ without.T, _PEOPLE_SHARPNESS)

    def asks_for_filler(self, prompt: np.ndarray) -> bool:
        """Whether a prompt is nearer to a sentence about screens and text than to any about the world."""

        def nearest(*names: str) -> float:
            sentences = np.concatenate([self.sections[name] for name in names])
            return float((unit(sentences - self.centre) @ unit(prompt - self.centre)).max())

        return nearest("screens") > max(nearest("everyday"), _ASKING_COSINE)


def _is_sentence(prompt: str) -> bool:
    return len(prompt.split()) > _MOST_WORDS_IN_A_NAME


def _read_sections() -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for line in resources.files("avfeat.search").joinpath("bank.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            sentences = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            sentences.append(line)
    return sections


def _embed(encoder: TextEncoder, texts: Sequence[str], templates: Sequence[str]) -> np.ndarray:
    """Each text's mean embedding over the templates."""
    vectors = unit(encoder.embed(template.format(text) for text in texts for template in templates))
    return unit(vectors.reshape(len(texts), len(templates), encoder.card.width).sum(axis=1))


def _embed_sections(encoder: TextEncoder, sections: dict[str, list[str]]) -> dict[str, np.ndarray]:
    vectors = {
        name: _embed(encoder, texts, _BANK_TEMPLATES if name in _SECTIONS_WITH_TEMPLATES else ["{}"])
        for name, texts in sections.items()
    }
    quoted = [_QUOTATIONS[n % len(_QUOTATIONS)].format(text) for n, text in enumerate(sections["everyday"][::12])]
    writing = (vectors["titles"].mean(axis=0) + unit(encoder.embed(quoted)).mean(axis=0)) / 2
    # Linear discriminant analysis: the direction from everyday sentences to those about writing, with the directions
    # in which everyday sentences vary turned down.
    covariance = np.cov(vectors["everyday"].T)
    ridge = _WHITENING_RIDGE * np.diag(covariance).mean()
    contrast = np.linalg.solve(covariance / ridge + np.eye(len(covariance)), writing - vectors["everyday"].mean(axis=0))
    return vectors | {"title direction": (writing + 2 * contrast).astype(np.float32)}


def _kept_vectors(encoder: TextEncoder, sections: dict[str, list[str]], key: str) -> dict[str, np.ndarray]:
    path = cache_dir() / "weights" / f"bank-{key}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
        return dict(kept)
    note(f"Preparing {encoder.card.name} for searching. This happens once.")
    vectors, file = _embed_sections(encoder, sections), io.BytesIO()
    np.savez(file, allow_pickle=False, **vectors)
    with suppress(AvfeatError):  # A read-only cache costs time and nothing else.
        write_bytes(path, file.getbuffer())
    return vectors
