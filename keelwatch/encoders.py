"""Text encoders. Each gives unit rows, zeros for empty text, and reads past its model's window."""

import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from keelwatch.errors import ConfigError, MissingExtraError
from keelwatch.records.plain import encodable
from keelwatch.settings import EncoderSettings
from keelwatch.token_ids import ModelTokenizer

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"

_WINDOW = 256
# A transformer pays for every window, so a huge text is read through this many, spread evenly over it.
_MAX_WINDOWS = 16
_TOKENS_PER_SUM = 4096


class Encoder(Protocol):
    """Turns texts into vectors. Those of encoders with different names cannot be compared."""

    name: str

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row for each text: of unit length, or zeros if the text is empty."""
        ...


class StaticEncoder:
    """The mean of a model's token embeddings. It has no window, and is fast enough for every event."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self.name = f"static:{model}"
        self._tokenizer = _tokenizer(model)
        self._table = _token_table(model_file(model, "model.safetensors"))

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        rows = np.zeros((len(texts), self._table.shape[1]), np.float32)
        for row, text in zip(rows, texts, strict=True):
            ids = self._tokenizer.ids(text)
            for start in range(0, len(ids), _TOKENS_PER_SUM):
                row += self._table.take(ids[start : start + _TOKENS_PER_SUM], axis=0).sum(axis=0)
        return _unit(rows)


class OnnxEncoder:
    """A mean-pooled transformer on ONNX Runtime, in int8 where the model has such a file."""

    def __init__(self, model: str = DEFAULT_ONNX_MODEL) -> None:
        import onnxruntime

        self.name = f"onnx:{model}"
        self._tokenizer = _tokenizer(model)
        path = model_file(model, "onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin on cores that the other stages need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
            self._inputs = [entry.name for entry in self._session.get_inputs()]
            self._width = len(self._pool([]))
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise _unreadable(path, error) from error

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        rows = np.zeros((len(texts), self._width), np.float32)
        for row, text in zip(rows, texts, strict=True):
            # One window a call: int8 scales are chosen per call, so a batch would change its members.
            for window in _windows(self._tokenizer.ids(text).tolist(), _WINDOW - 2):
                row += len(window) * self._pool(window)
        return _unit(rows)

    def _pool(self, window: list[int]) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.framed(window)], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        return _unit(states.mean(axis=1) if states.ndim == 3 else states).ravel()


class TransformersEncoder:
    """Any sentence-transformers model, on a GPU where there is one."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise MissingExtraError("The 'transformers' encoder", "transformers") from error

        self.name = f"transformers:{model}"
        try:
            try:
                self._model = SentenceTransformer(model, local_files_only=True)
            except (OSError, ValueError):
                self._model = SentenceTransformer(model)
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            raise _unavailable(model, "its files", error) from error
        self._width = len(self._model.encode("", show_progress_bar=False))
        # The tokenizer is set to truncate and back for each text.
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        rows = np.zeros((len(texts), self._width), np.float32)
        for row, text in zip(rows, texts, strict=True):
            with self._lock:
                row += self._sum(encodable(text))
        return _unit(rows)

    def _sum(self, text: str) -> NDArray[np.float32]:
        spans = self._model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        if not (windows := _windows(spans["offset_mapping"], (self._model.max_seq_length or _WINDOW) - 2)):
            return np.zeros(self._width, np.float32)
        # One text a call: padding to a neighbour's length would change the last bits.
        pieces = [text[window[0][0] : window[-1][1]] for window in windows]
        vectors = self._model.encode(pieces, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(np.array([len(window) for window in windows], np.float32) @ vectors, np.float32)


def load_encoder(backend: Literal["static", "onnx", "transformers"], model: str | None = None) -> Encoder:
    """Load a model by its Hugging Face hub name or from a folder. None is the back end's default."""
    if backend == "static":
        return StaticEncoder(model or DEFAULT_MODEL)
    if backend == "onnx":
        return OnnxEncoder(model or DEFAULT_ONNX_MODEL)
    if backend == "transformers":
        return TransformersEncoder(model or DEFAULT_MODEL)
    raise ConfigError(f"There is no encoder {backend!r}. Choose static, onnx or transformers.")


def _tokenizer(model: str) -> ModelTokenizer:
    path = model_file(model, "tokenizer.json")
    try:
        return ModelTokenizer(path)
    except Exception as error:  # tokenizers raises a bare Exception.
        raise _unreadable(path, error) from error


def _windows(tokens: list[Any], size: int) -> list[list[Any]]:
    count = -(-len(tokens) // size)
    picked = np.linspace(0, count - 1, min(count, _MAX_WINDOWS)).round().astype(int)
    return [tokens[n * size : (n + 1) * size] for n in picked]


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return np.asarray(rows / np.maximum(lengths, 1e-12), np.float32)


def _token_table(path: Path) -> NDArray[np.float32]:
    """The token embeddings of a BERT-like or a Model2Vec model."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(str(path), "np") as weights:
            names: list[str] = weights.keys()
            for name in names:
                if name in ("embeddings", "embedding.weight") or name.endswith("word_embeddings.weight"):
                    return np.array(weights.get_tensor(name), np.float32)
    except (SafetensorError, OSError, TypeError) as error:
        raise _unreadable(path, error) from error
    raise ConfigError(f"{path} holds no token embeddings. Name a BERT-like or a Model2Vec model.")


def model_file(model: str, *names: str) -> Path:
    """The first of these files that the model has: in its folder, else in the cache, else on the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    folder = Path(model).expanduser()
    if folder.is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise ConfigError(f"The model folder {folder} has no {' or '.join(names)}. Copy that file into it.")
    if folder.is_absolute() or model.startswith("."):
        raise ConfigError(f"The model folder {folder} does not exist. Name a folder or a hub model.")
    failure: Exception | None = None
    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(model, name), str):
                return Path(cached)
    except ValueError as error:
        raise _unavailable(model, names[0], error) from error
    for name in names:
        try:
            return Path(hf_hub_download(model, name))
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            failure = failure or error
    raise _unavailable(model, names[0], failure) from failure


def _unavailable(model: str, wanted: str, cause: Exception | None) -> ConfigError:
    return ConfigError(
        f"Cannot get {wanted} for the model {model!r} from the Hugging Face hub ({type(cause).__name__}). "
        f"Check the name and the network, or run `hf download {model} --local-dir FOLDER` on another "
        "machine, copy that folder here and name it as the model."
    )


def _unreadable(path: Path, cause: Exception) -> ConfigError:
    return ConfigError(f"Cannot load the model file {path} ({cause}). Delete it and download it again.")


@functools.cache
def encoder_for(settings: EncoderSettings) -> Encoder:
    """Each is loaded once in a process."""
    return load_encoder(settings.backend, settings.model)
