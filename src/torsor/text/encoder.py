"""Encodes names and descriptions with a `sentence-transformers` model."""

import functools
import logging
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from torsor.errors import DataError, import_extra

logger = logging.getLogger(__name__)

_MAX_TOKENS, _BATCH_SIZE = 128, 64


@functools.lru_cache(1)
def load_encoder(name: str) -> Any:
    """Return the model `name`, from a directory or the Hugging Face Hub. None of the model's own code is run.

    Raises:
        MissingDependencyError: The `text` extra is not installed.
        DataError: The model is absent, unreachable or malformed, or it needs its own code.
    """
    library = import_extra("sentence_transformers", "text")
    try:
        encoder = library.SentenceTransformer(name, trust_remote_code=False)
    except Exception as error:  # the hub client, its HTTP library and PyTorch have no common base class
        reason = str(error).strip().partition("\n")[0]  # later lines recommend arguments that Torsor does not have
        raise DataError(f"The text encoder {name!r} cannot be loaded: {reason}") from error
    encoder.max_seq_length = min(encoder.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
    return encoder


def encode_documents(name: str, documents: pl.DataFrame, progress: bool = False) -> Float[np.ndarray, "documents dim"]:
    """Return the vector of "name: description" for each row of `documents`, by the encoder `name`.

    `progress` shows a progress bar on standard error. The exceptions are those of `load_encoder`.
    """
    encoder = load_encoder(name)
    logger.info("Encoding the text of %s entities with %s.", f"{len(documents):,}", name)
    texts = [f"{title}: {description}" if description else title for title, description in documents.iter_rows()]
    return np.asarray(encoder.encode(texts, batch_size=_BATCH_SIZE, show_progress_bar=progress), np.float32)
