"""Neural models that run in this process, on the CPU. They need the `local` extra, which is imported on first use."""

import threading
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

lazy from sentence_transformers import CrossEncoder, SentenceTransformer

from evaluators.catalogue import Notice, translate
from evaluators.errors import EndpointDown, InputError
from evaluators.text import truncate_text

# A failed load is not retried for this long, so that each row does not wait for the hub.
LOAD_RETRY_SECONDS = 60
# Attention's cost is quadratic in length, and entailment models are trained on short texts.
MAX_PAIR_TOKENS = 512
# Many models are saved in half precision, which is several times slower on a CPU.
_FULL_PRECISION = {"dtype": "float32"}

# A tokenizer is not thread-safe, and torch parallelizes each call anyway.
_model_lock = threading.RLock()


def require_local_extra() -> None:
    if not find_spec("sentence_transformers"):
        raise InputError("local.not_installed")


def _cache_model(create_model: Callable[[str], Any]) -> Callable[[str], Any]:
    """Decorate a loader, so that it loads each model once and raises `EndpointDown` if that fails."""
    models: dict[str, Any] = {}
    failures: dict[str, tuple[float, Notice]] = {}

    def load_model(name: str) -> Any:
        with _model_lock:
            if name not in models:
                require_local_extra()
                if name in failures and time.monotonic() - failures[name][0] < LOAD_RETRY_SECONDS:
                    raise EndpointDown(failures[name][1])
                try:
                    models[name] = create_model(name)
                except Exception as error:
                    # The hub, the file formats and torch each raise their own exception types.
                    cause = truncate_text(str(error).strip().partition("\n")[0] or type(error).__name__, 200)
                    failures[name] = time.monotonic(), Notice("local.cannot_load", name=name, cause=cause)
                    raise EndpointDown(failures[name][1]) from error
            return models[name]

    return load_model


def embed_texts(name: str, texts: Sequence[str]) -> list[list[float]]:
    with _model_lock:
        vectors: list[list[float]] = load_embedding_model(name).encode(list(texts), show_progress_bar=False).tolist()
    return vectors


def predict_entailment(name: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Return, for each pair, the probability that its premise entails its hypothesis."""
    with _model_lock:
        model = load_entailment_model(name)
        scores = model.predict(list(pairs), apply_softmax=True, show_progress_bar=False, batch_size=4)
    return [float(row[_find_entailment_index(model)]) for row in scores]


@_cache_model
def load_embedding_model(name: str) -> Any:
    return SentenceTransformer(name, device="cpu", model_kwargs=dict(_FULL_PRECISION))


@_cache_model
def load_entailment_model(name: str) -> Any:
    model = CrossEncoder(name, device="cpu", max_length=MAX_PAIR_TOKENS, model_kwargs=dict(_FULL_PRECISION))
    _find_entailment_index(model)
    return model


def _find_entailment_index(model: Any) -> int:
    for index, label in model.model.config.id2label.items():
        if label.lower().startswith("entail"):
            return int(index)
    raise ValueError(translate("local.no_label"))
