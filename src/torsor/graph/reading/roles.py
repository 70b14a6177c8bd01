"""The names that columns have once their meaning is resolved."""

ROLES = ("head", "relation", "tail")
SIDES = ("head", "tail")
TYPE_ROLES = ("head_type", "tail_type")
DEFAULT_RELATION = "related_to"
"""The relation of an edge for which the input gives none."""
