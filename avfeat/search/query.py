"""What to look for."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike, as_list, as_path, read_text

MOST_PROMPTS = 10_000
_MOST_PROMPT_BYTES = 4 << 20


@dataclass(frozen=True)
class Mark:
    """A user's verdict on a span of a video."""

    video: str
    start: float
    end: float
    keep: bool


@dataclass(frozen=True)
class Query:
    """`find`'s options. A moment matches one of the prompts, and everything else that is given.

    A query that names nothing asks for highlights.
    """

    prompts: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()  # the command line's --not
    said: str = ""
    sound: str = ""
    like: str = ""  # a picture's path, or VIDEO@TIME
    run: PathLike | None = None
    labels: PathLike | None = None  # a labels file, used as feedback
    min_score: float | None = None  # None leaves it to the scorer
    # These go with `run`.
    model: PathLike | None = None  # the card of a user's own detector
    adapt: str | None = None
    topic: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(text.strip() for text in (*self.prompts, *self.avoid)):
            raise UsageError("--prompt and --not need some words.")
        if not self.run and (self.model or self.adapt or self.topic or self.settings):
            raise UsageError("--model, --adapt, --topic and --set go with --run.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise UsageError(f"--min-score runs from 0 to 1; got {self.min_score:g}.")

    @classmethod
    def of(
        cls,
        *,
        prompt: str | Iterable[str] | None = None,
        prompts: PathLike | None = None,
        avoid: str | Iterable[str] | None = None,
        said: str | None = None,
        sound: str | None = None,
        like: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> "Query":
        """A query from the public functions' arguments, where a prompt is one text or several, and `prompts` a file."""
        for option, text in (("--said", said), ("--sound", sound), ("--like", like)):
            if text is not None and not str(text).strip():
                raise UsageError(f"{option} is empty.")
        texts = [*as_list(prompt), *(_read_prompts(as_path(prompts)) if prompts else [])]
        return cls(
            prompts=tuple(dict.fromkeys(unicodedata.normalize("NFC", text.strip()) for text in texts)),
            avoid=tuple(text.strip() for text in as_list(avoid)),
            said=said or "",
            sound=sound or "",
            like=str(like or ""),
            settings=settings or {},
            **others,
        )

    def each_prompt(self) -> list["Query"]:
        """One query per prompt, each with all the other conditions."""
        return [replace(self, prompts=(prompt,)) for prompt in self.prompts] or [self]

    def __str__(self) -> str:
        parts = [" | ".join(self.prompts)] if self.prompts else []
        named = (("like", self.like), ("said", self.said), ("sound", self.sound), ("run", self.run))
        parts += [f"{name}: {value}" for name, value in named if value]
        return ", ".join([*(parts or ["highlights"]), *(f"not {text}" for text in self.avoid)])


def _read_prompts(path: Path) -> list[str]:
    lines = [" ".join(line.split()) for line in read_text(path, _MOST_PROMPT_BYTES).split("\n")]
    prompts = [line for line in lines if line]
    if not prompts:
        raise AvfeatError(f"{path} holds no prompts. Write one per line.")
    if len(prompts) > MOST_PROMPTS:
        raise AvfeatError(f"{path} holds {len(prompts):,} prompts, and the limit is {MOST_PROMPTS:,}. Split it.")
    return prompts
