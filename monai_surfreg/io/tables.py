"""CSV files as people and spreadsheets save them, and CSV files that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import difflib
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_surfreg.errors import InputError, raise_problems, reading
from monai_surfreg.runtime.files import atomic_path

MAX_TABLE_BYTES = 256 * 2**20
_NEVER_GUESSED = ("split", "subject", "label", "mask")
_DELIMITERS = ",;\t"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    """Text cells under normalised column names. ``rows`` maps each row's number in the file to its non-empty cells."""

    path: Path
    delimiter: str
    columns: list[str]
    rows: dict[int, dict[str, str]]

    def where(self, number: int) -> str:
        """How an error message names a row."""
        return f"{self.path}, row {number}"

    def numbers(self, column: str, problems: list[str]) -> dict[int, float]:
        """The filled cells of a column as numbers, with a decimal point or comma. The others go to ``problems``."""
        cells = {
            number: row[column].replace("\N{MINUS SIGN}", "-") for number, row in self.rows.items() if column in row
        }
        # 1,234 is a decimal only if another cell shows that the comma is one, or the delimiter implies it.
        decimal_marks = {
            mark for text in cells.values() for mark in ".," if mark in text and not _MAYBE_THOUSANDS.fullmatch(text)
        }
        decimal_marks = decimal_marks or {"," if self.delimiter == ";" else "."}
        values = {}
        for number, text in cells.items():
            if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
                problems.append(f"{self.where(number)}: {column} is {text!r}, which is not a plain number")
            elif _MAYBE_THOUSANDS.fullmatch(text) and {text[-4]} != decimal_marks:
                problems.append(
                    f"{self.where(number)}: {column} {text} may be a decimal or thousands; add a 0 or drop the mark"
                )
            else:
                values[number] = value
        return values


def column_name(text: str) -> str:
    """A header cell in lower case, with underscores for spaces."""
    return "_".join(text.lower().split())


def read_table(path: str | Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read a UTF-8 table. Its header is the first row that has the ``required`` columns, under any usual delimiter."""
    path = Path(path)
    with reading(path, "CSV file"):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_TABLE_BYTES // 2**20} MB for a table")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
        for delimiter in _DELIMITERS:
            records = enumerate(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1)
            for _, record in records:
                columns = [column_name(cell) for cell in record]
                if set(required) <= set(columns):
                    _check_columns(path, columns, optional)
                    return Table(
                        path, delimiter, [name for name in columns if name], _read_rows(path, columns, records)
                    )
    raise InputError(f"{path} has no header row with the columns {', '.join(required)}")


def _check_columns(path: Path, columns: list[str], optional: Sequence[str]) -> None:
    problems = [f"{path} has two columns named {name}" for name in columns if name and columns.count(name) > 1]
    absent = [name for name in optional if name not in columns]
    for name in columns:
        # Ignoring "splits" or "data_split" would train on the test set.
        alike = [meant for meant in difflib.get_close_matches(name, absent, cutoff=0.8) if f"{meant}_" not in name]
        alike += [meant for meant in absent if meant in _NEVER_GUESSED and meant in name.split("_")]
        if alike and name not in optional and not name.startswith(("image_", "target_", "confound_")):
            problems.append(f"{path} has a column {name}; call it {alike[0]} if that is meant, or something less alike")
    raise_problems(problems)


def _read_rows(path: Path, columns: list[str], records: Iterable[tuple[int, list[str]]]) -> dict[int, dict[str, str]]:
    rows, problems = {}, []
    for number, record in records:
        cells = [cell.strip() for cell in record]
        if any(cells[len(columns) :]):
            problems.append(f"{path}, row {number}: more cells than columns; quote cells that hold the delimiter")
        elif any(cells) and [column_name(cell) for cell in cells] != columns:
            rows[number] = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
    raise_problems(problems or ([] if rows else [f"{path} has no rows below its header"]))
    return rows


def spreadsheet_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = (
        isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(value)
    )
    return f"'{value}" if risky else value


def write_table(path: str | Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows under all their keys, in order of first appearance."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(spreadsheet_text, columns))
        writer.writerows([spreadsheet_text(row.get(name, "")) for name in columns] for row in rows)
