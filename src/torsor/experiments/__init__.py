"""Sets of training runs: model comparisons, and the tables of the two papers."""
