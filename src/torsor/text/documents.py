"""The text of a vocabulary's entities."""

import polars as pl

from torsor.graph import Vocabulary

_MAX_NAME_LENGTH, _MAX_DESCRIPTION_LENGTH = 256, 2000  # characters


def has_descriptions(vocabulary: Vocabulary) -> bool:
    """Return whether any entity of `vocabulary` has a description."""
    attributes = vocabulary.attributes
    return attributes is not None and "description" in attributes.columns and attributes["description"].count() > 0


def select_documents(vocabulary: Vocabulary) -> pl.DataFrame:
    """Return each entity's truncated `name` and `description`. They default to its label and to the empty string."""
    description = pl.col("description").fill_null("") if has_descriptions(vocabulary) else pl.lit("")
    return vocabulary.entities_with_attributes.select(
        name=pl.coalesce("name", "label").str.slice(0, _MAX_NAME_LENGTH),
        description=description.str.slice(0, _MAX_DESCRIPTION_LENGTH),
    )
