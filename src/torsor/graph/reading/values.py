"""Parsing of the weight, date and Boolean columns of an edge table."""

import polars as pl

from torsor.graph.reading.cells import reject_rows
from torsor.graph.reading.raw_table import RawTable

DEFAULT_WEIGHT = 1.0
_TRUE_VALUES, _FALSE_VALUES = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]
_DATE_PATTERN = r"^(?<year>\d{4})(?:[-/.](?<month>\d\d?)(?:[-/.](?<day>\d\d?)(?:[T ].*)?)?)?$"


def parse_weights(table: RawTable, cells: pl.DataFrame) -> pl.Series:
    """Return the column `weight` as numbers, with `DEFAULT_WEIGHT` for a blank.

    Raises:
        DataError: A weight is negative, not finite or ambiguous.
    """
    text = pl.col("weight")
    if table.allows_decimal_comma and cells["weight"].str.contains(",", literal=True).any():
        problem = "the separator in the weight may mark thousands or decimals. Save all weights with a decimal point."
        reject_rows(table, cells, text.str.contains(r"^[1-9]\d{0,2}[,.]\d{3}$"), problem, "weight")
        text = text.str.replace(",", ".", literal=True)
    weights = text.fill_null(str(DEFAULT_WEIGHT)).cast(pl.Float32, strict=False)
    is_invalid = ~(weights.is_finite() & (weights >= 0)).fill_null(False)
    problem = "a weight must be a number, 0 or more; --weight-column none ignores the column."
    reject_rows(table, cells, is_invalid, problem, "weight")
    return cells.select(weights).to_series()


def parse_negated(table: RawTable, cells: pl.DataFrame) -> pl.Series:
    """Return the column `negated` as Booleans, or raise `DataError` for another value. A blank is false."""
    text = pl.col("negated").str.to_lowercase()
    problem = "`negated` must be true, false or empty."
    reject_rows(table, cells, ~text.is_in(_TRUE_VALUES + _FALSE_VALUES), problem, "negated")
    return cells.select(text.is_in(_TRUE_VALUES).fill_null(False)).to_series()


def parse_undirected(table: RawTable, cells: pl.DataFrame) -> pl.Series:
    """Return whether each value of the column `directed`, which may be Gephi's `Type`, marks an undirected edge.

    Raises:
        DataError: A value is not a direction, although most are. If most are not, the column means something else.
    """
    text, undirected_values = cells["directed"].str.to_lowercase(), [*_FALSE_VALUES, "undirected"]
    is_direction = text.is_in([*undirected_values, *_TRUE_VALUES, "directed", "mixed"])
    if 2 * is_direction.sum() >= text.count():
        problem = "a direction must be Directed, Undirected, true, false or empty."
        reject_rows(table, cells, ~pl.lit(is_direction), problem, "directed")
    return text.is_in(undirected_values)


def parse_dates(text: pl.Series) -> pl.Series:
    """Return days for dates that start with the year, with null for other values, or else integer time steps.

    A year or a month alone counts as its last day. A column of integers is time steps unless every one is a year
    of four digits or a date like 20240131.
    """
    distinct = text.unique()
    year, month, day = pl.col("year"), pl.col("month"), pl.col("day")
    date = pl.concat_str(year, month.fill_null("12"), day.fill_null("1"), separator="-")
    date = date.str.to_date("%Y-%m-%d", strict=False)
    fields = distinct.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3").str.extract_groups(_DATE_PATTERN)
    days = fields.struct.unnest().select(pl.when(day.is_null()).then(date.dt.month_end()).otherwise(date)).to_series()
    steps = distinct.cast(pl.Int64, strict=False)
    values = steps if days.count() < steps.count() == distinct.count() else days
    return text.replace_strict(distinct, values, return_dtype=values.dtype)
