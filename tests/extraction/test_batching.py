import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avfeat.extraction.batching import Batcher, Item
from avfeat.extraction.messages import NetworkInput

SIZES = {"a": 3, "b": 1}


def item(video, position=0, feature="a", length=1):
    return Item(video, position, NetworkInput(feature, np.zeros(length), [0]))


def names(batch):
    return [each.video for each in batch.items]


def test_a_batch_fills_across_videos_and_keeps_shapes_apart():
    batcher = Batcher(SIZES.get)
    assert [batcher.add(each) for each in (item("x"), item("y"), item("y", length=2))] == [None] * 3
    assert names(batcher.add(item("z"))) == ["x", "y", "z"]


def test_a_partial_batch_goes_only_when_its_oldest_input_is_due():
    batcher = Batcher(SIZES.get)
    batcher.add(item("x"))
    batcher.add(item("y"))
    assert batcher.take_partial(lambda oldest: oldest.video == "y") is None
    batcher.discard("x")
    assert names(batcher.take_partial(lambda oldest: oldest.video == "y")) == ["y"]
    assert batcher.take_partial(lambda oldest: True) is None


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from("ab"), st.integers(1, 2))))
def test_every_input_comes_out_once(inputs):
    batcher = Batcher(SIZES.get)
    added = [batcher.add(item(video, n, feature, length)) for n, (video, feature, length) in enumerate(inputs)]
    full = [batch for batch in added if batch]
    batches = full + list(iter(lambda: batcher.take_partial(lambda oldest: True), None))
    assert sorted(each.position for batch in batches for each in batch.items) == list(range(len(inputs)))
    assert all(len(batch.items) == SIZES[batch.feature] for batch in full)
    assert all(len({(each.input.feature, each.input.data.shape) for each in batch.items}) == 1 for batch in batches)
