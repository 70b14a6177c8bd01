"""Reading of `torch.save` files that hold only NumPy arrays and plain containers.

The file's instructions are interpreted here rather than by `pickle`, so nothing that it names is imported or called,
and NumPy never receives an unvalidated state.
"""

import io
import math
import pickletools
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from torsor.errors import DataError
from torsor.io.compression import DECOMPRESSION_ERRORS, validate_expansion
from torsor.io.parse_errors import translate_parse_errors

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_SCALAR_BYTES = 1024  # a few bytes of instructions can decode the same memoised data again
_LITERAL_OPCODES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINSTRING", "SHORT_BINSTRING"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
}
_CONSTANT_OPCODES: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
}
_PARSE_ERRORS = (
    *DECOMPRESSION_ERRORS,
    zipfile.BadZipFile,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RuntimeError,
    Warning,
)


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[iu][1248]|f[48]|b1|O[48]|[US][1-9]\d{0,3}", code):
            raise ValueError(f"it holds an array of the type {code[:20]!r}")
        self.dtype = np.dtype(object if code[0] == "O" else code)

    def set_state(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] == ">" else "<")


class StoredArray:
    """An array as the file holds it. Decoding it a block at a time avoids a second copy of a very large one."""

    def __init__(self, *_: object) -> None:
        self.shape: tuple[int, ...] = (0,)
        self.dtype: np.dtype[Any] = np.dtype(np.int64)
        self._order: Any = "C"
        self._data: Any = b""

    def set_state(self, state: tuple[Any, ...]) -> None:
        _, shape, stored_dtype, fortran, data = state
        if len(shape) not in (1, 2) or any(type(size) is not int or not 0 <= size < 2**31 for size in shape):
            raise ValueError("an array has an invalid shape")
        size, data_type = (1, list) if stored_dtype.dtype.hasobject else (stored_dtype.dtype.itemsize, (str, bytes))
        if not isinstance(data, data_type) or len(data) != math.prod(shape) * size:
            raise ValueError("an array's data does not match its shape")
        self.shape, self.dtype, self._order, self._data = (
            tuple(shape),
            stored_dtype.dtype,
            "F" if fortran else "C",
            data,
        )

    def to_numpy(self) -> NDArray[Any]:
        """Decode the complete array."""
        return self._decode(self._data).reshape(self.shape, order=self._order)

    def iterate_blocks(self, row_count: int) -> Iterator[NDArray[Any]]:
        """Decode the array in blocks of `row_count` rows."""
        if self._order == "F" or not len(self._data):
            array = self.to_numpy()
            yield from (array[start : start + row_count] for start in range(0, len(array), row_count))
            return
        step = row_count * (len(self._data) // self.shape[0])
        for start in range(0, len(self._data), step):
            yield self._decode(self._data[start : start + step]).reshape(-1, *self.shape[1:])

    def _decode(self, data: Any) -> NDArray[Any]:
        if isinstance(data, list):
            return np.fromiter(data, object, len(data))
        return np.frombuffer(_convert_to_bytes(data), self.dtype)


def _convert_to_bytes(data: str | bytes) -> bytes:
    return data.encode("latin-1") if isinstance(data, str) else data


def _decode_scalar(stored_dtype: _Dtype, data: str | bytes) -> Any:
    if len(data) > _MAX_SCALAR_BYTES:
        raise ValueError(f"a scalar has over {_MAX_SCALAR_BYTES:,} bytes")
    if stored_dtype.dtype.kind == "U":
        return _convert_to_bytes(data).decode("utf-32-be" if stored_dtype.dtype.byteorder == ">" else "utf-32-le")
    return np.frombuffer(_convert_to_bytes(data), stored_dtype.dtype).item()


_ALLOWED_GLOBALS: dict[str, Callable[..., Any]] = {
    "numpy ndarray": StoredArray,
    "numpy dtype": _Dtype,
    "numpy.core.multiarray _reconstruct": StoredArray,
    "numpy.core.multiarray scalar": _decode_scalar,
    "_codecs encode": lambda text, _: text,  # old pickles store bytes as Latin-1 text, decoded lazily
    "__builtin__ bytes": lambda: b"",
    "collections OrderedDict": lambda: {},
}


@dataclass
class _BoundedReader:
    """Prevents a forged length from allocating more memory than the file has bytes."""

    file: IO[bytes]
    size: int

    def read(self, count: int) -> bytes:
        return self.file.read(count if count < self.size else self.size)

    def readline(self) -> bytes:
        return self.file.readline(1000)


def read_torch_file(path: Path, source: object) -> Any:
    """Return the object saved in `path`, in either of PyTorch's containers, with each array as a `StoredArray`.

    Raises:
        DataError: The file, which the message calls `source`, is malformed or holds other objects.
    """
    size = path.stat().st_size
    with translate_parse_errors(source, "saved arrays", *_PARSE_ERRORS), path.open("rb") as file:
        if file.peek(2)[:2] == b"PK":
            with zipfile.ZipFile(file) as archive:
                (member,) = (member for member in archive.infolist() if member.filename.endswith("/data.pkl"))
                validate_expansion(member.file_size, size, source)
                with io.BufferedReader(archive.open(member)) as inner:  # type: ignore[type-var]
                    saved = _interpret_pickle(_BoundedReader(inner, member.file_size), source)
                    inner.read(1)  # reaching the end verifies the CRC
                    return saved
        stream = _BoundedReader(file, size)
        if _interpret_pickle(stream, source) != _LEGACY_MAGIC:
            raise ValueError("it was not written by torch.save")
        _version, _system, saved = (_interpret_pickle(stream, source) for _ in range(3))
        return saved


def _interpret_pickle(stream: Any, source: object) -> Any:
    stack: list[Any] = []
    marked_stacks: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for instruction, argument, _ in pickletools.genops(stream):
        name = instruction.name
        if name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in _LITERAL_OPCODES:
            stack.append(argument)
        elif name in _CONSTANT_OPCODES:
            stack.append(_CONSTANT_OPCODES[name]())
        elif name == "MARK":
            marked_stacks.append(stack)
            stack = []
        elif name in ("TUPLE", "APPENDS", "SETITEMS"):
            items, stack = stack, marked_stacks.pop()
            _collect_items(name, items, stack)
        elif name in ("TUPLE1", "TUPLE2", "TUPLE3", "APPEND", "SETITEM"):
            count = {"TUPLE2": 2, "TUPLE3": 3, "SETITEM": 2}.get(name, 1)
            _collect_items(name, [stack.pop() for _ in range(count)][::-1], stack)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            global_name = argument if name == "GLOBAL" else " ".join([stack.pop(-2), stack.pop()])
            stack.append(_get_allowed_global(str(global_name), source))
        elif name == "REDUCE":
            arguments = stack.pop()
            stack.append(stack.pop()(*arguments[:4]))  # only _ALLOWED_GLOBALS can have put a callable there
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].set_state(state)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise _create_rejection_error(source, f"the pickle instruction {name}")
    return stack.pop()


def _collect_items(name: str, items: list[Any], stack: list[Any]) -> None:
    if name.startswith("TUPLE"):
        stack.append(tuple(items))
    elif name.startswith("APPEND"):
        stack[-1].extend(items)
    elif all(isinstance(key, str) for key in items[::2]):  # hashing deeply nested tuples would crash Python
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    else:
        raise ValueError("a dictionary has keys that are not text")


def _get_allowed_global(name: str, source: object) -> Callable[..., Any]:
    found = _ALLOWED_GLOBALS.get(name.replace("numpy._core.", "numpy.core."))
    if found is None:
        raise _create_rejection_error(source, repr(name[:100].replace(" ", ".")))
    return found


def _create_rejection_error(source: object, requested: str) -> DataError:
    return DataError(
        f"{source} was rejected: it requires {requested}, and only arrays and plain containers are allowed."
    )
