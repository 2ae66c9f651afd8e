"""Searching by example needs no text model, so these run on made-up features."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.kernel_ridge import KernelRidge

import avfeat
from avfeat.api import surveying
from avfeat.api.search import Search
from avfeat.extraction import cache
from avfeat.search.query import Mark, Query
from avfeat.store import writer
from tests.helpers import video, write_store

LIKE = "000.mp4@1"
SUBJECTS = np.linalg.qr(np.random.default_rng(1).normal(size=(32, 4)))[0].T


def made_up(number, clips=3, **options):
    """Every video is somewhat like every other, and more like those whose number is the same modulo 3."""
    noise = np.random.default_rng([number, options.get("revision", 1)]).normal(size=(clips, 32))
    rows = 4 * SUBJECTS[3] + 2 * SUBJECTS[number % 3] + 0.3 * noise
    return video(f"{number:03d}.mp4", {"picture": rows.astype("f")}, **{"content": str(number)} | options)


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "store", [made_up(number) for number in range(120)])


def test_the_index_changes_no_result_as_the_store_changes_or_the_index_is_damaged(store, monkeypatch):
    def check():
        with monkeypatch.context() as patch:
            patch.setattr(surveying, "FEWEST_TO_INDEX", 10**9)
            expected = avfeat.find(store, like=LIKE, top=7)
        assert len(expected) == 7
        for _ in range(2):  # as the index is made, and from it
            assert avfeat.find(store, like=LIKE, top=7) == expected
        return [moment.video for moment in expected]

    def blocks():
        return list(cache.index_folder("any").parent.glob("*/*.block"))

    cache.Eraser()([])
    first = check()
    assert first[0] == "000.mp4" and len(blocks()) == 1
    copy = video("copy.mp4", made_up(0).features, content="copy")
    with writer.Writer(store, avfeat.open_store(store).specs) as shards:
        shards.add(copy)
    assert "copy.mp4" in check()
    avfeat.remove(store, [first[1]], yes=True)
    assert first[1] not in check()
    for block in blocks():
        data = bytearray(block.read_bytes())
        data[2500:-2500] = bytes(len(data[2500:-2500]))
        block.write_bytes(data)
    check()
    avfeat.compact(store)
    assert blocks() == []


def test_the_ranking_in_memory_is_that_of_find_with_a_labels_file(store, tmp_path):
    marks = [Mark("001.mp4", 0, 4, True), Mark("003.mp4", 0, 6, False), Mark("004.mp4", 2.5, 5, True)]
    labels = tmp_path / "marks.csv"
    labels.write_text("video,start,end,score\n" + "".join(f"{m.video},{m.start},{m.end},{m.keep:d}\n" for m in marks))
    ranking, query = Search(store, Query()).ranking(), Query(like=LIKE)
    for number, each in enumerate(avfeat.open_store(store).values()):
        ranking.add(each)
        if number % 50 == 0:
            ranking.moments(query, marks)
    moments = ranking.moments(query, marks[::-1], top=20)
    assert moments == avfeat.find(store, like=LIKE, labels=labels, top=20)
    assert [(m.video, m.start, m.end, m.score) for m in moments[:2]] == [("001.mp4", 0, 4, 1), ("004.mp4", 2.5, 5, 1)]
    assert {int(moment.video[:3]) % 3 for moment in ranking.moments(query, top=10)} == {0}
    assert {int(moment.video[:3]) % 3 for moment in moments[:10]} == {1}
    assert "003.mp4" not in {moment.video for moment in ranking.moments(Query(like=LIKE, min_score=0), marks, 999)}
    lines = {line.video: line for line in avfeat.score(store, tmp_path / "s.jsonl", like=LIKE, labels=labels).videos}
    np.testing.assert_allclose(lines["007.mp4"].scores, ranking.result("007.mp4", query, marks).scores)


def test_feedback_is_kernel_ridge_regression_on_the_residual_logits(tmp_path):
    videos = [made_up(number, clips=1) for number in range(12)]
    ranking, query = Search(write_store(tmp_path / "store", videos), Query()).ranking(), Query(like=LIKE)
    for each in videos:
        ranking.add(each)
    marks = [Mark(videos[number].id, 0, 2, keep) for number, keep in ((1, True), (2, True), (3, False))]
    vectors = np.array([each.features["picture"][0] for each in videos])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    before = logit([ranking.result(each.id, query).scores[0] for each in videos])
    assert before.min() > -6
    before = -2.5 + (before + 2.5) / 3  # After two kept marks, the query counts for a third.
    # Between unit vectors, exp(1.5 * (cosine - 1)) is the Gaussian kernel with a gamma of 0.75.
    residuals = np.minimum(np.array([7.5, 7.5, -5]) - before[1:4], 10)
    model = KernelRidge(alpha=0.4, kernel="rbf", gamma=0.75).fit(vectors[1:4], residuals)
    unrelated = np.exp(1.5 * (0.56 - 1)) * model.dual_coef_.sum()
    others = [n for n in range(4, 12) if (vectors[1:3] @ vectors[n]).max() < 0.81]  # in no kept mark's scene
    after = [ranking.result(videos[number].id, query, marks).scores[0] for number in others]
    assert others
    np.testing.assert_allclose(after, expit(before + model.predict(vectors) - unrelated)[others], atol=1e-4)


def test_shards_share_out_the_videos_and_change_no_score(store, tmp_path):
    def scores(**options):
        lines = avfeat.score(store, tmp_path / "s.jsonl", like=LIKE, **options).videos
        return [(line.video, line.scores) for line in lines]

    parts = [scores(shard=f"{index}/3") for index in range(3)]
    assert all(parts) and sorted(parts[0] + parts[1] + parts[2]) == sorted(scores())
