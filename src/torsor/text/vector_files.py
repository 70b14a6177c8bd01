"""Reads the user's own entity vectors."""

import codecs
import io
import math
import os
import tokenize
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float

from torsor.errors import DataError, LimitExceededError, TorsorError, quote_text
from torsor.graph import Vocabulary
from torsor.graph.queries import Ids
from torsor.graph.vocabulary import look_up_ids
from torsor.io.archives import ARCHIVE_ERRORS
from torsor.io.compression import get_format_suffix, read_blocks, validate_expansion
from torsor.io.parse_errors import POLARS_ERRORS, summarise_error

MAX_VECTOR_DIM = 8192
_KEY_NAMES = "id", "label", "entity"
# NumPy parses an array's header as Python source.
_PARSE_ERRORS: tuple[type[BaseException], ...] = (
    *ARCHIVE_ERRORS,
    *POLARS_ERRORS,
    TypeError,
    SyntaxError,
    tokenize.TokenError,
)


def read_entity_vectors(path: str | os.PathLike[str], vocabulary: Vocabulary) -> tuple[Ids, Float[np.ndarray, "n dim"]]:
    """Return the ids of the entities of `vocabulary` that the file `path` has a vector for, and those vectors.

    Args:
        path: An .npz file with the arrays `labels` and `vectors`; a Parquet table with an id column, optionally `type`,
            and one list column or several numeric ones; or delimited text with a label and then numbers on each line.
        vocabulary: The graph's entities. Rows for other labels are ignored.

    Raises:
        DataError: The file is absent or malformed, a label is repeated or ambiguous, a value is not finite, or fewer
            than two entities of `vocabulary` have different vectors.
        LimitExceededError: The vectors have more than `MAX_VECTOR_DIM` components, or the file expands too much.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    readers = {".npz": _read_npz, ".parquet": _read_parquet, ".pq": _read_parquet}
    try:
        keys, vectors = readers.get(get_format_suffix(path), _read_text)(path)
    except TorsorError:
        raise
    except _PARSE_ERRORS as error:
        raise DataError(f"{path} is not a valid file of entity vectors: {summarise_error(error)}") from error
    if vectors.ndim != 2 or len(vectors) != len(keys) or not vectors.size:
        raise DataError(f"{path} must have one vector for each of its {len(keys):,} labels, got shape {vectors.shape}.")
    _validate_dim(path, vectors.shape[1])
    keys = keys if vocabulary.typed else keys.select("label")
    _reject_labels(path, keys, ~np.isfinite(vectors).all(1), "has a missing or non-finite value")
    ids = _find_entity_ids(path, keys, vocabulary)
    _reject_labels(path, keys, pl.Series(ids).is_duplicated().to_numpy() & (ids >= 0), "has several vectors")
    ids, vectors = ids[ids >= 0], vectors[ids >= 0]
    if not len(ids):
        raise DataError(
            f"No label in {path} is an entity of the graph. The file has labels such as {keys['label'][0]!r}, "
            f"and the graph such as {vocabulary.entities['label'][0]!r}."
        )
    if (vectors == vectors[0]).all():
        raise DataError(f"{path} must give different vectors to at least two entities of the graph.")
    return ids, vectors


def _validate_dim(path: Path, dim: int) -> None:
    if dim > MAX_VECTOR_DIM:
        raise LimitExceededError(f"{path}: the vectors have {dim:,} components; the limit is {MAX_VECTOR_DIM:,}.")


def _reject_labels(path: Path, keys: pl.DataFrame, is_invalid: np.ndarray, problem: str) -> None:
    if is_invalid.any():
        raise DataError(f"{path}: the label {quote_text(str(keys['label'][int(is_invalid.argmax())]))} {problem}.")


def _find_entity_ids(path: Path, keys: pl.DataFrame, vocabulary: Vocabulary) -> Ids:
    entities = vocabulary.entities.with_row_index("id")
    if "type" in keys.columns:
        return look_up_ids(keys, entities, ["type", "label"])
    shared = entities["label"].filter(entities["label"].is_duplicated())
    is_ambiguous = keys["label"].is_in(shared.implode()).fill_null(False).to_numpy()
    _reject_labels(path, keys, is_ambiguous, "has several types in the graph; write it as type:label")
    qualified = entities.with_columns(label=pl.concat_str("type", "label", separator=":"))
    return look_up_ids(keys, pl.concat([entities, qualified]).unique("label", keep="first"), ["label"])


def _read_npz(path: Path) -> tuple[pl.DataFrame, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        validate_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size, path)
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if not {"labels.npy", "vectors.npy"} <= set(archive.namelist()):
            raise ValueError(f"expected the arrays labels and vectors, got {', '.join(names)}.")
        labels, vectors = _read_array(archive, "labels.npy"), _read_array(archive, "vectors.npy")
    if vectors.dtype.kind not in "fiub":
        raise ValueError(f"expected real numbers in vectors, got {vectors.dtype}.")
    with np.errstate(over="ignore"):  # the caller reports an infinite value with its label
        return pl.DataFrame({"label": labels.astype(str).ravel().tolist()}), vectors.astype(np.float32)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Check the declared shape against the member's size first, because NumPy allocates before it reads."""
    with archive.open(name) as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        byte_count = math.prod(max(size, 1) for size in shape) * max(dtype.itemsize, 1)
        if byte_count > archive.getinfo(name).file_size and not dtype.hasobject:  # `read_array` rejects objects
            raise ValueError(f"{name} is too short for its shape {shape}.")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_parquet(path: Path) -> tuple[pl.DataFrame, np.ndarray]:
    table = pl.read_parquet(path, glob=False)
    if not table.width:
        raise ValueError("it has no columns.")
    key = next((name for name in _KEY_NAMES if name in table.columns), table.columns[0])
    keys = table.select(pl.col(key).alias("label"), *["type"] * ("type" in table.columns)).cast(pl.String)
    keys = keys.drop("type") if "type" in keys.columns and not keys["type"].count() else keys
    values = table.drop(key, "type", strict=False)
    lists = [column for column in values if isinstance(column.dtype, pl.List | pl.Array)]
    if not lists:
        return keys, values.select(pl.selectors.numeric() | pl.selectors.boolean()).cast(pl.Float32).to_numpy()
    if len(lists) > 1:
        raise ValueError(f"expected one list column, got {', '.join(column.name for column in lists)}.")
    vectors = lists[0].cast(pl.List(pl.Float32))
    return keys, vectors.list.to_array(int(vectors.list.len().fill_null(0).to_numpy().max())).to_numpy()


def _read_text(path: Path) -> tuple[pl.DataFrame, np.ndarray]:
    """Skip the first line if it is a header: word2vec's two counts, or one that has a key's name or a non-number."""
    content = b"".join(read_blocks(path)).strip().replace(b"\r\n", b"\n")
    first_line, _, remainder = content.partition(b"\n")
    separator = next((character for character in "\t,;" if character.encode() in first_line), " ")
    cells = [cell.strip('"') for cell in first_line.decode("utf-8-sig").split(separator)]
    is_numeric = not pl.Series(cells[1:], dtype=pl.String).cast(pl.Float32, strict=False).has_nulls()
    has_counts = separator == " " and len(cells) == 2 and all(map(str.isdigit, cells))
    if has_counts or cells[0].lower() in (*_KEY_NAMES, "") or (not is_numeric and cells[-1]):
        content = remainder
    content = content.removeprefix(codecs.BOM_UTF8).replace(b" \n", b"\n")
    _validate_dim(path, io.BytesIO(content).readline().count(separator.encode()))  # Polars is slow on a huge width
    table = pl.read_csv(
        b"\n" + content,  # otherwise Polars takes a first label like "x^2" for a zlib stream
        has_header=False,
        skip_lines=1,
        separator=separator,
        quote_char='"' if separator in ",;" else None,
        infer_schema=False,
    )
    return table.select(label=pl.nth(0)), table.drop(table.columns[0]).cast(pl.Float32).to_numpy()
