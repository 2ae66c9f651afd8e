"""The docs' examples, the demo, and the promises that every command makes."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import av
import click
import numpy as np
import pytest
from safetensors.numpy import save_file

import avfeat
from avfeat.cards import ModelCard, built_in, read_pipeline
from avfeat.cli import all_commands, main
from avfeat.cli.reference import reference
from avfeat.media import synthetic
from tests.helpers import cli, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    return [
        shlex.split(line, comments=True)[1:] for line in text.splitlines() if re.match(r"(\.venv/bin/)?avfeat ", line)
    ]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """What the examples take for granted."""
    folder, random = tmp_path_factory.mktemp("desk"), np.random.default_rng(0)
    for seed, name in enumerate(["dogs/park.mp4", "cats/sofa.mp4"]):
        (folder / "footage" / name).parent.mkdir(parents=True)
        synthetic.write_video(folder / "footage" / name, seed)
    (folder / "labels.csv").write_text(blocks("docs/editors.md", "csv")[0][1])
    rows = {
        f"v{n}": {"fps": 25, "frames": "400", "domain": "VT", "anno": random.integers(1, 6, (8, 20)).tolist()}
        for n in range(5)
    }
    for file in ("video_features/{}_rgb.npy", "video_features/{}_opt.npy", "audio_features/{}.npy"):
        (folder / "tvsum" / file).parent.mkdir(parents=True, exist_ok=True)
        for video in rows:
            np.save(folder / "tvsum" / file.format(video), random.random((8, 16)))
    (folder / "tvsum" / "tvsum_anno.json").write_text(json.dumps(rows))
    (folder / "my").mkdir()
    for language, text in blocks("docs/models.md", "py", "toml"):
        (folder / "my" / f"gru.{language}").write_text(text)
    avfeat.extract(folder / "footage", folder / "features")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.name)
def test_examples_run(desk, monkeypatch, page):
    monkeypatch.chdir(desk)
    extracted = {}  # by store, how many videos this page's commands have put in it
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(text, {})
        for words in commands(text) * (language == "sh"):
            store = words[words.index("-o") + 1] if words[0] == "extract" else None
            if store and store not in extracted:
                shutil.rmtree(store, ignore_errors=True)
                extracted[store] = 0
            result = cli(*words)
            assert result.exit_code == 0, (words, result.output)
            if store and "--dry-run" not in words:
                extracted[store] += int(re.search(r"\d+(?= done)|(?<=\"done\": )\d+", result.stdout)[0])
    assert all(extracted.values()), extracted


def test_examples_that_need_outside_data_at_least_parse(tmp_path):
    examples = [words for page in PAGES for _, text in blocks(page, "bash") for words in commands(text)]
    # click keeps the help option that a command first makes, so the context must have the real settings.
    root = click.Context(main, **main.context_settings)
    assert all(main.commands[name].make_context(name, rest, root).params is not None for name, *rest in examples)
    (tmp_path / "job.toml").write_text(blocks("docs/data-engineers.md", "toml")[0][1])
    assert read_pipeline(tmp_path / "job.toml").features == ["slowfast", "clip", "panns"]


def test_the_example_backbone_works(desk, tmp_path):
    for language, text in blocks("docs/architecture.md", "toml", "py"):
        (tmp_path / f"brightness.{language}").write_text(text)
    save_file({"weight": np.eye(3, dtype="f"), "bias": np.zeros(3, "f")}, tmp_path / "brightness.safetensors")
    avfeat.extract(desk / "footage", tmp_path / "s", features=str(tmp_path / "brightness.toml"))
    assert avfeat.open_store(tmp_path / "s")["dogs/park.mp4"].features["brightness"][:, 0].argmax() in (
        1,
        2,
    )  # the red ball


def test_the_reference_is_current_and_links_and_settings_are_whole():
    assert (ROOT / "docs" / "cli.md").read_text() == reference()
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [target for page, target in links if not (page.parent / target).exists()] == []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page.name
    settings = {key for card in built_in(ModelCard).values() for key in card.options | card.training}
    assert {key for key in settings if f"`{key}`" not in (ROOT / "docs" / "models.md").read_text()} == set()


@pytest.mark.parametrize("name", all_commands())
def test_each_command_is_a_function_with_the_same_options(name):
    options = {p.name for p in all_commands()[name].params if isinstance(p, click.Argument) or p.expose_value} - {
        "as_json"
    }
    assert options == set(inspect.signature(getattr(avfeat, name.split()[-1])).parameters)


def test_errors_have_a_status_and_no_traceback_unless_asked(tmp_path):
    failed, debugged, misused = (
        run("info", tmp_path),
        run("info", tmp_path, "--debug"),
        run("score", tmp_path, "-o", "x", "--min-score", "7"),
    )
    assert (failed.returncode, failed.stdout, misused.returncode) == (1, "", 2)
    assert ("Traceback" in failed.stderr, "Traceback" in debugged.stderr) == (False, True)


def test_the_doctor_names_a_problem_and_its_remedy(tmp_path, monkeypatch):
    assert not [finding for finding in avfeat.doctor() if finding.state == "problem" and finding.subject != "cache"]
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path))
    (tmp_path / "weights" / "whisper").mkdir(parents=True)
    (tmp_path / "weights" / "whisper" / "model.safetensors").write_text("half a download")
    result = cli("doctor")
    assert (result.exit_code, "run `avfeat weights whisper`" in result.stdout) == (1, True)


def test_the_demo_finds_the_highlight_that_it_was_not_trained_on(tmp_path):
    result = avfeat.demo(tmp_path / "demo")
    (found,) = result.found
    assert found.video == "unseen.mp4"
    assert result.truth[0] <= found.start < found.end <= result.truth[1]
    with av.open(str(result.reel)) as reel:
        assert 16 < reel.duration / av.time_base < 20.2
    assert result.report.read_text().count("data:image/jpeg") >= 6
