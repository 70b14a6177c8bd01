"""Error detection: scores each triple of a graph as if it were absent, and proposes corrections."""
