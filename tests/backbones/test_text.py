"""CLIP's text side against open_clip's, with the real weights."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.clip import import_open_clip
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines.text import reads_text, text_encoder
from tests.helpers import spec

TEXTS = ["a dog", "Two CATS &amp; a mouse", "the ﬁrst chef’s knife", "犬", "very " * 100, "", "a fox"]  # noqa: RUF001


@pytest.fixture(scope="module")
def tokenizer():
    return import_open_clip().get_tokenizer("ViT-B-32")


@torch.no_grad()
def test_embeddings_and_states_match_open_clip(tokenizer):
    weights = find_checkpoint(backbone_card("clip")).path
    model, states = import_open_clip().create_model("ViT-B-32-quickgelu", str(weights)).eval(), []
    model.ln_final.register_forward_hook(lambda module, inputs, output: states.append(output))
    expected = model.encode_text(tokenizer(TEXTS)).numpy()
    found = avfeat.embed_text(TEXTS)
    np.testing.assert_allclose(found, expected, atol=2e-4)
    np.testing.assert_allclose(avfeat.embed_text("a fox"), found[-1:], atol=1e-5)  # without its batch mates
    (dog,) = text_encoder("clip").states(["a dog"])
    np.testing.assert_allclose(dog.tokens, states[0][0, :4], atol=2e-4)  # start, a, dog, end


@given(st.text(st.sampled_from("abstXÉßİ 19'’&;#.,!_-\t\n\xa0я犬🙂\u0301"), max_size=30))  # noqa: RUF001
def test_tokens_match_open_clip(tokenizer, text):
    expected = tokenizer([text])[0]
    assert text_encoder("clip").engine.tokenize(text) == expected[: expected.argmax() + 1].tolist()


def test_a_later_process_needs_no_torch():
    expected = avfeat.embed_text("a dog")[0, 0]
    code = "import avfeat, sys; print(avfeat.embed_text('a dog')[0, 0], 'torch' in sys.modules)"
    value, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (float(value), imported) == (pytest.approx(expected, abs=1e-5), "False")


def test_odd_arguments():
    assert avfeat.embed_text([]).shape == (0, 512)
    assert np.isfinite(avfeat.embed_text("caf\udce9")).all()  # a Latin-1 command line
    assert [reads_text(name) for name in ("clip", "whisper", "i3d")] == [True, False, False]
    with pytest.raises(avfeat.AvfeatError, match="whisper has no text tower"):
        avfeat.embed_text("a dog", features="whisper")
    with pytest.raises(avfeat.AvfeatError, match="takes strings"):
        avfeat.embed_text([3])
    with pytest.raises(avfeat.AvfeatError, match="other weights"):
        text_encoder("clip", spec=spec("clip", 512))
