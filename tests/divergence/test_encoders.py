import json
import random
import shutil
import socket
import sys

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from keelwatch.encoders import DEFAULT_MODEL, load_encoder, model_file
from keelwatch.errors import ConfigError, MissingExtraError
from keelwatch.token_ids import ModelTokenizer, _WordCache

FILLER = "The committee met on Tuesday and approved the minutes. " * 40
TEXTS = ["How do I bake bread?", "A recipe for baking a loaf", "Interest rates rose", "你好，世界", FILLER]


@pytest.fixture(scope="module", params=["static", "onnx", pytest.param("transformers", marks=pytest.mark.transformers)])
def backend(request):
    if request.param == "transformers":
        pytest.importorskip("sentence_transformers")
    return request.param


@pytest.fixture(scope="module")
def encoder(backend):
    return load_encoder(backend)


def test_rows_have_unit_length_and_empty_text_gives_zeros(encoder):
    rows = encoder.encode([*TEXTS, "a lone \ud800 and a \0", "", " \n"])
    assert rows.dtype == np.float32
    assert np.linalg.norm(rows, axis=1) == pytest.approx([1] * 6 + [0, 0], abs=1e-5)
    assert encoder.encode([]).shape == (0, 384)


def test_texts_on_one_subject_lie_closer(encoder):
    bread, loaf, rates = encoder.encode(TEXTS[:3])
    assert bread @ loaf > bread @ rates + 0.2


def test_text_past_the_window_counts(encoder):
    ending = "Volcanoes erupt molten lava and ash. " * 60
    plain, longer, volcano = encoder.encode([FILLER, FILLER + ending, ending])
    assert longer @ volcano > plain @ volcano + 0.3


def test_a_row_does_not_depend_on_its_batch(encoder):
    assert np.array_equal(encoder.encode(TEXTS), np.vstack([encoder.encode([text]) for text in TEXTS]))


def test_a_cached_model_loads_without_the_network(backend, encoder, monkeypatch):
    attempts = []

    def refuse(*address):
        attempts.append(address)
        raise OSError("no network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "send", refuse)
    monkeypatch.setattr("httpx.Client.send", refuse)
    assert load_encoder(backend).name == encoder.name
    assert attempts == []


@pytest.mark.transformers
def test_onnx_and_sentence_transformers_agree():
    pytest.importorskip("sentence_transformers")
    cosines = (load_encoder("onnx").encode(TEXTS) * load_encoder("transformers").encode(TEXTS)).sum(axis=1)
    assert cosines.min() > 0.97


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("is_older", [False, pytest.param(True, marks=pytest.mark.transformers)])
def test_plain_lines_get_the_ids_that_the_whole_tokenizer_gives(is_older, lowercase, tmp_path):
    if is_older:
        pytest.importorskip("sentence_transformers")
    described = json.loads(model_file(DEFAULT_MODEL, "tokenizer.json").read_text(encoding="utf-8"))
    described["normalizer"]["lowercase"] = lowercase
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(described))
    rng, tokenizer = random.Random(0), ModelTokenizer(path)
    parts = [*" \n\n\n\t\r\x00\x0b\x1c,.:'#é\u0301’你", ". ", "[CLS]", "[cls]", "The", "ship", "ping", "xq7" * 40]
    for text in ("a" + "".join(rng.choices(parts, k=rng.choice([4, 30]))) for _ in range(500)):
        assert tokenizer.ids(text).tolist() == tokenizer._ids(text).tolist(), text


def test_the_cache_for_the_older_tokenizers_keeps_no_rare_word():
    cache = _WordCache(load_encoder("static")._tokenizer.ids)
    assert len(cache.ids("write to a@b.example, please")) == 9
    assert set(cache) == {"write", "to", ",", "please"}


def test_a_model_loads_from_a_folder(tmp_path):
    expected = load_encoder("static").encode(TEXTS)
    for name in ("tokenizer.json", "model.safetensors"):
        shutil.copy(hf_hub_download(DEFAULT_MODEL, name, local_files_only=True), tmp_path / name)
    assert np.array_equal(load_encoder("static", str(tmp_path)).encode(TEXTS), expected)


def test_a_model_that_cannot_be_had_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match="hf download nobody/nothing"):
        load_encoder("static", "nobody/nothing")
    with pytest.raises(ConfigError, match="does not exist"):
        load_encoder("onnx", str(tmp_path / "absent"))
    with pytest.raises(ConfigError, match=r"has no tokenizer\.json"):
        load_encoder("onnx", str(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ConfigError, match="download it again"):
        load_encoder("static", str(tmp_path))


def test_a_missing_extra_prints_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(MissingExtraError, match=r"\[transformers\]"):
        load_encoder("transformers")
