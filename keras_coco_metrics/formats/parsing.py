"""JSON text or already loaded data, as typed records.

msgspec decodes well-formed text straight into the record types. What it declines, such as the `NaN` that
Python writes, is loaded by `json` and from there treated like data that the caller loaded. So there is one
set of record types, and one place that words the errors.
"""

import codecs
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from keras_coco_metrics.formats.files import read_bytes

T = TypeVar("T")

_DECLINED = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)
_LIST_START = re.compile(rb"\s*\[")
_OBJECT_START = re.compile(rb"\s*\{")
_LINE_END = re.compile(rb"\}(?=[ \t]*[\r\n]\s*\{)")
_RECORD_POSITION = re.compile(r"^(|\.annotations)\[(\d+)\]")
_TOO_DEEP = "is nested too deeply; the limit is Python's recursion limit, and COCO files need five levels"


@dataclass(frozen=True)
class JsonInput:
    """Something to read: JSON text, or data that is already loaded."""

    name: str  # what messages call it
    text: bytes | None = None
    given: Any = None
    numbers: Sequence[int] | None = None  # if its records were picked from a longer list, their positions there
    from_coco_object: bool = False

    def holds_a_list(self) -> bool:
        """As far as that shows without parsing."""
        return self.text is not None and _LIST_START.match(self.text) is not None

    @cached_property
    def data(self) -> Any:
        """The whole source as Python lists and dicts."""
        return self.given if self.text is None else _load(self.text, self.name)


def open_input(source: Any, description: str) -> JsonInput:
    """Reads a path, or wraps loaded data under the name `description`."""
    if isinstance(source, JsonInput):
        return source
    if not isinstance(source, str | os.PathLike):
        return JsonInput(description, given=source)
    path = os.fsdecode(source)
    text = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if _is_json_lines(text):  # JSON Lines: the same list, less its commas and brackets
        text = b"[%b]" % _LINE_END.sub(b"},", text)
    return JsonInput(path, text=text)


def decode(source: JsonInput, kind: type[T]) -> T | None:
    """The source's text as a `kind`, or None if it has to go through `JsonInput.data` and `convert`."""
    try:
        return None if source.text is None else msgspec.json.decode(source.text, type=kind, strict=False)
    except _DECLINED:
        return None


def convert(data: Any, kind: type[T], name: str, place: str = "", numbers: Sequence[int] | None = None) -> T:
    """Loaded data as a `kind`. It lies at `place` in the source `name`, and its records at the positions `numbers`."""
    try:
        try:
            return msgspec.convert(data, kind, strict=False)
        except msgspec.ValidationError:
            plain = msgspec.to_builtins(data, builtin_types=[bytes], enc_hook=_from_array)
            return msgspec.convert(plain, kind, strict=False)
    except RecursionError:
        raise ValueError(f"{name}: {_TOO_DEEP}.") from None
    except (msgspec.ValidationError, TypeError) as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.rstrip("`")
        if numbers is not None:
            path = _RECORD_POSITION.sub(lambda found: f"{found[1]}[{numbers[int(found[2])]}]", path)
        where = f"{name}: {(place + path).lstrip('.')}" if place or path else name
        raise ValueError(f"{where}: {problem[0].lower()}{problem[1:]}.") from None


def _is_json_lines(text: bytes) -> bool:
    """Whether the first line is an object, and another object follows."""
    opening = _OBJECT_START.match(text)
    if opening is None:
        return False
    line_end = text.find(b"\n", opening.end())
    if line_end < 0:
        line_end = text.find(b"\r", opening.end())
    return line_end > 0 and bool(_OBJECT_START.match(text, line_end)) and text[:line_end].rstrip().endswith(b"}")


def _from_array(value: Any) -> Any:
    """NumPy values and tensors as Python numbers and lists; anything else as the name of its type."""
    return value.__array__().tolist() if hasattr(value, "__array__") else f"<{type(value).__name__}>"


def _load(text: bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = _syntax_problem(error)
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 text (byte {error.start:,}). If it is JSON, save it as UTF-8"
    except RecursionError:
        problem = _TOO_DEEP
    except ValueError:
        problem = "holds a number with thousands of digits"
    raise ValueError(f"{name}: {problem}.")


def _syntax_problem(error: json.JSONDecodeError) -> str:
    text = error.doc.strip()
    if not text:
        return "is empty"
    if not text.startswith(("[", "{")):
        return f"is not a COCO JSON file; it starts with {text[:30]!r}"
    where = f"line {error.lineno}, column {error.colno}"
    nearby = error.doc[max(0, error.pos - 60) : error.pos + 20]
    if error.msg != "Extra data" and not re.search(r"[\]}]", error.doc[error.pos : error.pos + 2**20]):
        return f"ends in the middle of a record ({where}, near {nearby!r}). The file was probably cut short"
    return f"is not valid JSON at {where}, near {nearby!r}: {error.msg}"
