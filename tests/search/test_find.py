"""With CLIP's real weights."""

import csv
import json
import shutil

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image, ImageDraw

import avfeat
from avfeat.errors import UsageError
from avfeat.media import synthetic
from avfeat.search.language import check_language
from tests.helpers import cli, write_video


def picture(name):
    draw = ImageDraw.Draw(image := Image.new("RGB", (320, 240), "black" if name in ("black", "title") else "skyblue"))
    if name == "title":
        draw.text((160, 120), "The Green Tree", "white", anchor="mm", font_size=30)
    elif name != "black":
        draw.rectangle((0, 190, 320, 240), "olive")
    if name == "tree":
        draw.rectangle((150, 120, 170, 205), "saddlebrown")
        for centre in ((160, 65), (125, 100), (195, 100), (160, 105)):
            draw.circle(centre, 38, "darkgreen")
    elif name == "house":
        draw.rectangle((95, 110, 225, 200), "white", "black")
        draw.polygon([(80, 110), (240, 110), (160, 45)], "firebrick")
        draw.rectangle((148, 150, 172, 200), "saddlebrown")
        for left in (107, 187):
            draw.rectangle((left, 128, left + 26, 154), "lightblue", "black", 2)
    return image


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """In story.mp4 the tree is on screen from 4.4 s to 9.6 s."""
    folder = tmp_path_factory.mktemp("films")
    for name, scenes in (("story", {"black": 11, "title": 11, "tree": 26, "house": 12}), ("other", {"house": 20})):
        frames = [np.asarray(picture(scene)) for scene, count in scenes.items() for _ in range(count)]
        write_video(folder / f"{name}.mp4", len(frames) / 5, 5, draw=frames.__getitem__)
    return folder


def spans(moments):
    return [(moment.video, round(moment.start, 2), round(moment.end, 2)) for moment in moments]


def test_a_subject_is_found_from_cut_to_cut_and_a_title_that_names_it_is_not(films):
    assert spans(avfeat.find(films, prompt="a green tree")) == [("story.mp4", 4.4, 9.6)]
    assert avfeat.find(films, prompt="a title card")[0].end == 4.4
    assert avfeat.find(films, prompt="a black screen")[0].end < 4.5
    for vague in ("a plant", "green"):
        assert avfeat.find(films / "story.mp4", prompt=vague, min_score=0)[0].start >= 4.4


def test_people_are_found_although_the_bank_describes_them_better(films, tmp_path):
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        portrait = np.asarray(Image.open(file).resize((256, 300)))
    inputs = [*films.iterdir(), write_video(tmp_path / "portrait.mp4", 2, 5, draw=lambda n: portrait)]
    for prompt in ("people", "A person", "someone"):
        assert {moment.video for moment in avfeat.find(inputs, prompt=prompt)} == {"portrait.mp4"}


@pytest.mark.parametrize("option", ["--said", "--sound", "--like"])
def test_an_option_that_takes_one_value_is_not_silently_repeated(films, option):
    result = cli("find", films, option, "dog", option, "cat")
    assert (result.exit_code, f"{option} was given 2 times" in result.stderr) == (2, True)


def test_no_match_is_a_normal_result(films):
    result = cli("find", films, "--prompt", "a submarine")
    assert (result.exit_code, result.stdout.startswith('No convincing match for "a submarine"')) == (0, True)
    assert all(0 < moment.score < 0.5 for moment in avfeat.find(films, prompt="a submarine", min_score=0))


def test_each_prompt_gets_one_line_that_no_other_prompt_changes(films, tmp_path):
    (tmp_path / "prompts.txt").write_text("a house\r\n\r\n a submarine \r\na green tree\r\n", "utf-16")
    result = cli("find", films, "--prompts", tmp_path / "prompts.txt", "--json", "-o", tmp_path / "cuts.csv")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["query"] for line in lines] == ["a house", "a submarine", "a green tree"]
    assert [bool(line["moments"]) for line in lines] == [True, False, True]
    assert json.loads(cli("find", films, "--prompt", "a green tree", "--json").stdout) == lines[2]
    assert list(lines[2]["moments"][0]) == ["video", "start", "end", "score", "source"]
    with (tmp_path / "cuts.csv").open(encoding="utf-8-sig") as file:
        listed = sorted((row["query"], float(row["start"])) for row in csv.DictReader(file))
    assert listed == sorted((line["query"], moment["start"]) for line in lines for moment in line["moments"])


def test_a_kept_moment_does_not_lift_the_same_scene_without_its_subject(tmp_path):
    for number in range(2):
        synthetic.write_video(tmp_path / f"{number}.mp4", number)
    (tmp_path / "marks.csv").write_text("video,start,end\n0.mp4,{},{}".format(*synthetic.highlight_of(0)))
    moments = avfeat.find(tmp_path, prompt="a red ball", labels=tmp_path / "marks.csv")
    assert spans(moments) == [(f"{number}.mp4", *synthetic.highlight_of(number)) for number in range(2)]


def test_not_rules_out_what_it_names(films):
    assert {moment.start for moment in avfeat.find(films, prompt="a drawing", min_score=0.2)} >= {4.4, 9.6}
    assert [m.start for m in avfeat.find(films, prompt="a drawing", avoid="a house", min_score=0.2)] == [4.4]


def test_an_example_is_a_picture_or_a_moment_of_any_video(films, tmp_path):
    picture("tree").resize((641, 481)).save(tmp_path / "me@home.jpg")
    elsewhere = shutil.copy(films / "story.mp4", tmp_path / "elsewhere.mp4")
    for like in (tmp_path / "me@home.jpg", "story@0:07", f"{elsewhere}@7"):
        assert spans(avfeat.find(films, like=like))[0] == ("story.mp4", 4.4, 9.6)
    for like, message in (("story.mp4@99", "lasts 12.0 s"), (elsewhere, "add its time"), ("no.png", "no file")):
        with pytest.raises(avfeat.AvfeatError, match=message):
            avfeat.find(films, like=like)


@pytest.mark.parametrize("fault", ["missing", "changed"])
def test_a_stored_video_whose_file_has_gone_is_named_and_the_rest_are_searched(films, tmp_path, fault):
    footage = shutil.copytree(films, tmp_path / "footage")
    store = avfeat.extract(footage, tmp_path / "store", features="clip").path
    (footage / "other.mp4").unlink()
    if fault == "changed":
        write_video(footage / "other.mp4", 1)
    found = cli("find", store, "--prompt", "a house", "--json", "--min-score", 0.8)
    assert [moment["video"] for moment in json.loads(found.stdout)["moments"]] == ["story.mp4"]
    scored = cli("score", store, "--prompt", "a house", "-o", tmp_path / "s.jsonl")
    assert len((tmp_path / "s.jsonl").read_text().splitlines()) == 2
    for result in (found, scored):
        assert (result.exit_code, "other.mp4" in result.stderr, fault in result.stderr) == (3, True, True)
    shutil.rmtree(footage)  # as when its drive is unplugged
    assert len(avfeat.find(store, prompt="a house", min_score=0.8)) == 2


def test_a_video_that_lacks_the_feature_stops_no_other(films, tmp_path, toys):
    footage = shutil.copytree(films, tmp_path / "footage")
    avfeat.extract(footage, tmp_path / "store", features=toys)
    avfeat.extract(footage / "story.mp4", tmp_path / "store", features="clip")
    (footage / "other.mp4").unlink()
    result = avfeat.score(tmp_path / "store", tmp_path / "s.jsonl", prompt="a house")
    assert ([line.video for line in result.videos], [each.id for each in result.failed]) == (
        ["story.mp4"],
        ["other.mp4"],
    )
    assert result.records()[1] == {"video": "story.mp4", "start": 2, "end": 4, "score": result.videos[0].scores[1]}


def test_another_language_gets_a_message_that_names_a_model(capsys):
    for prompt in ("собака", "一只狗"):
        with pytest.raises(UsageError, match="multilingual"):
            check_language(prompt, "clip")
    for prompt, foreign in (("un perro", True), ("ein Hund im Park", True), ("a café in Los Angeles", False)):
        check_language(prompt, "clip")
        assert ("multilingual" in capsys.readouterr().err) == foreign
