"""The limits on the size of a graph and of its tables."""

from torsor.errors import LimitExceededError

MAX_ENTITIES = 2**31 - 1  # ids are int32
MAX_LABEL_BYTES = 4096
MAX_COLUMNS = 4096


def check_graph_size(n_entities: int, n_relations: int) -> None:
    """Raise `LimitExceededError` unless an entity id fits in an int32 and a packed triple in an int64."""
    if n_entities > MAX_ENTITIES:
        raise LimitExceededError(f"The graph has {n_entities:,} entities; the limit is {MAX_ENTITIES:,}.")
    if n_entities**2 * n_relations >= 2**63:
        raise LimitExceededError(
            f"The graph has {n_entities:,} entities and {n_relations:,} relations; "
            "entities² × relations must stay below 2⁶³."
        )


def check_column_count(column_count: int, source: object) -> None:
    """Raise `LimitExceededError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise LimitExceededError(f"{source} has over {MAX_COLUMNS:,} columns.")
