"""Decides which text a run's reranker reads, and prepares it."""

__lazy_modules__ = ["torsor.reranking.features.text", "torsor.text.vectors"]

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torsor.errors import InvalidArgumentError
from torsor.graph import Vocabulary
from torsor.reranking.features.text import TextFeatures, create_text_features
from torsor.text.documents import has_descriptions
from torsor.text.encoder import load_encoder
from torsor.text.vector_files import read_entity_vectors
from torsor.text.vectors import create_entity_vectors

# Those of `text`, `text_encoder` and `entity_vectors` that the caller gave, in their saved form.
TextOptions = Mapping[str, Any]


def collect_text_options(
    text: bool | None, text_encoder: str | os.PathLike[str] | None, entity_vectors: str | os.PathLike[str] | None
) -> TextOptions:
    """Return the options of `torsor.train` that are not None. Paths become absolute, for `--resume` and prediction.

    Raises:
        InvalidArgumentError: An option has the wrong type, or `text` is False and `text_encoder` is given.
    """
    if not isinstance(text, bool | None):
        raise InvalidArgumentError(f"text must be True, False or None, got {text!r}.")
    if text is False and text_encoder is not None:
        raise InvalidArgumentError("--text-encoder (text_encoder=) conflicts with --no-text (text=False).")
    options: dict[str, Any] = {} if text is None else {"text": text}
    for name, value in (("text_encoder", text_encoder), ("entity_vectors", entity_vectors)):
        if value is None:
            continue
        if not isinstance(value, str | os.PathLike) or not os.fspath(value):
            raise InvalidArgumentError(f"{name} must be a non-empty string or a path, got {value!r:.80}.")
        path = Path(value).expanduser()
        options[name] = str(path.absolute() if path.exists() else value)
    return options


def requires_reranker(options: TextOptions) -> bool:
    """Return whether `options` request features, which only the reranker reads."""
    return any(options.values())


def validate_text_inputs(vocabulary: Vocabulary, options: TextOptions) -> None:
    """Raise now, before the embedding is trained, any error in the vector file or the encoder of `options`."""
    if "entity_vectors" in options:
        read_entity_vectors(options["entity_vectors"], vocabulary)
    if "text_encoder" in options:
        load_encoder(options["text_encoder"])


def prepare_text(vocabulary: Vocabulary, options: TextOptions, progress: bool) -> "TextFeatures | None":
    """Return the features that `options` select, or None. Lexical ones are the default with descriptions or an encoder.

    Raises:
        TorsorError: The vector file or the encoder cannot be loaded.
    """
    encoder, path = options.get("text_encoder"), options.get("entity_vectors")
    is_lexical = options.get("text", bool(encoder) or has_descriptions(vocabulary))
    if not (encoder or path):
        return create_text_features(vocabulary, is_lexical) if is_lexical else None
    supplied = read_entity_vectors(path, vocabulary) if path else None
    return create_text_features(vocabulary, is_lexical, create_entity_vectors(vocabulary, encoder, supplied, progress))
