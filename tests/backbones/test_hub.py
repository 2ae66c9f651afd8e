"""Hub models against transformers. They are tiny and seeded, and lie in the cache as a download would leave them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.clip import import_open_clip
from avfeat.backbones.hub import quiet_transformers
from avfeat.backbones.weights import weights_folder
from avfeat.cards import Input
from avfeat.engines.text import text_encoder
from tests.helpers import scene

with quiet_transformers() as hf:
    pass
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {"vocab_size": 8, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 7, "pad_token_id": 7}
SQUARE = {"height": 32, "width": 32}
TEXTS = ["a dog", "a photo of a dog", "sky"]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path))
    for function in ("snapshot_download", "hf_hub_download"):
        monkeypatch.setattr(f"huggingface_hub.{function}", lambda *args, **kwargs: pytest.fail("a download"))


def publish(model_class, config, processor):
    torch.manual_seed(0)
    model, folder = model_class(config).eval(), weights_folder("hf:someone/model")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, folder


def publish_tokenizer(folder):
    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate("? a dog photo of sky far </s>".split())}, "?"))  # noqa: SIM905
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 7)])
    tokenizer = hf.TokenizersBackend(tokenizer_object=words, pad_token="</s>", eos_token="</s>")
    tokenizer.save_pretrained(folder)
    return tokenizer


def our_embedding(card, weights, picture):
    """Scaled as the card says, but by Pillow, so that only the rule and the network are under test."""
    resize = card.input.resize
    size = resize.scaled_size(*picture.size)
    left, top = resize.crop_corner(*size)
    scaled = np.array(picture.resize(size, Image.Resampling[resize.filter.upper()]))
    pixels = torch.from_numpy(scaled[top : top + resize.crop, left : left + resize.crop])
    return card.module().build(card, weights)(pixels[None, None])


@torch.no_grad()
@pytest.mark.parametrize("kind", ["dinov2", "vit classifier", "resnet"])
def test_an_image_model_gets_its_own_preprocessing(kind):
    if kind == "dinov2":
        processor = hf.BitImageProcessor(size={"shortest_edge": 40}, crop_size=SQUARE, image_mean=[0.1, 0.5, 0.9])
        model, folder = publish(hf.Dinov2Model, hf.Dinov2Config(**VISION), processor)
        rule, embed = Input("midpoint", 40, 32), lambda x: model(x).pooler_output
    elif kind == "vit classifier":  # It has no pooler, which transformers would fill with random numbers.
        processor = hf.ViTImageProcessor(size=SQUARE)
        model, folder = publish(hf.ViTForImageClassification, hf.ViTConfig(**VISION), processor)
        rule, embed = Input("midpoint", 32, 32, squash=True, filter="bilinear"), lambda x: model.vit(x)[0][:, 0]
    else:
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, resample=3)
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
        model, folder = publish(hf.ResNetModel, config, processor)
        rule, embed = Input("midpoint", 40, 32), lambda x: model(x).pooler_output.flatten(1)
    card, picture = backbone_card("hf:someone/model"), Image.fromarray(scene())
    assert (card.input, card.width, card.reads_text) == (rule, 16, False)
    expected = embed(processor(picture, return_tensors="pt").pixel_values)
    np.testing.assert_allclose(our_embedding(card, folder / "model.safetensors", picture), expected, atol=0.01)


@torch.no_grad()
@pytest.mark.parametrize(("kind", "padding"), [("Siglip", "max_length"), ("CLIP", True)])
def test_a_text_tower_takes_prompts(kind, padding, capsys):
    processor = getattr(hf, f"{kind}ImageProcessor")(size=SQUARE, crop_size=SQUARE)
    config = getattr(hf, f"{kind}Config")(text_config=TEXT, vision_config=VISION)
    model, folder = publish(getattr(hf, f"{kind}Model"), config, processor)
    tokens = publish_tokenizer(folder)(TEXTS, padding=padding, max_length=8, truncation=True, return_tensors="pt")
    expected = model.get_text_features(tokens.input_ids).pooler_output
    np.testing.assert_allclose(avfeat.embed_text(TEXTS, features="hf:someone/model"), expected, atol=1e-4)
    assert "cannot run" not in capsys.readouterr().err
    assert len(text_encoder("hf:someone/model").states(["a dog"])[0].tokens) == 3
    picture = Image.fromarray(scene())
    expected = model.get_image_features(processor(picture, return_tensors="pt").pixel_values).pooler_output
    found = our_embedding(backbone_card("hf:someone/model"), folder / "model.safetensors", picture)
    np.testing.assert_allclose(found, expected, atol=0.02)


@torch.no_grad()
@pytest.mark.parametrize("custom_text", [False, True])
def test_an_open_clip_model_from_the_hub(custom_text):
    open_clip, name = import_open_clip(), "clip:hf-hub:someone/model"
    tower = {"width": 64, "layers": 1}
    config = {"embed_dim": 8, "vision_cfg": tower | {"image_size": 32}, "text_cfg": tower | {"heads": 2}}
    preprocessing = {"mean": [0.2, 0.4, 0.6], "std": [0.3] * 3, "resize_mode": "squash"}
    (folder := weights_folder(name)).mkdir(parents=True)
    published = {"model_cfg": config | {"custom_text": custom_text}, "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(published))
    seeded = (open_clip.CustomTextCLIP if custom_text else open_clip.CLIP)(**config)
    save_file(seeded.state_dict(), weights := folder / "open_clip_model.safetensors")
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    picture = Image.fromarray(scene())
    expected = model.eval().encode_image(preprocess(picture)[None])
    np.testing.assert_allclose(our_embedding(backbone_card(name), weights, picture), expected, atol=1e-3)
    expected = model.encode_text(open_clip.tokenize(TEXTS))
    np.testing.assert_allclose(avfeat.embed_text(TEXTS, features=name), expected, atol=1e-4)


def test_what_cannot_be_run_faithfully_is_refused(tmp_path):
    _, folder = publish(hf.Dinov2Model, hf.Dinov2Config(**VISION), hf.ViTImageProcessor(size=SQUARE))
    card, state = backbone_card("hf:someone/model"), load_file(folder / "model.safetensors")
    save_file({name: tensor for name, tensor in state.items() if "cls_token" not in name}, tmp_path / "part")
    with pytest.raises(avfeat.AvfeatError, match=r"lacks embeddings\.cls_token"):
        card.module().build(card, tmp_path / "part")

    folder.rename(folder := weights_folder("hf:someone/bgr"))
    hf.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE).save_pretrained(folder)
    with pytest.raises(avfeat.AvfeatError, match="does more to a picture"):
        backbone_card("hf:someone/bgr")

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(avfeat.AvfeatError, match="own code, which avfeat never runs"):
        backbone_card("hf:someone/bgr")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["hf:dinov2", "hf:../up", "clip:hf-hub:a/b/c", "words:small"])
def test_a_name_must_be_an_owner_and_a_model(name):
    with pytest.raises(avfeat.AvfeatError, match="Write OWNER/NAME"):
        backbone_card(name)
