"""Feature families. Each module computes named columns for queries and their candidates."""
