"""CSV files as people and spreadsheets save them."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from posert.errors import InputError

_TITLE_ROWS = 20


class Table(NamedTuple):
    """The cells under a header, by line number and lower-case column name."""

    rows: dict[int, dict[str, str]]
    decimal_comma: bool

    def number(self, name: str, cell: str) -> float:
        """Read a cell of the column `name` as a finite number."""
        if self.decimal_comma and "." in cell:
            raise InputError(
                f"{name} is {cell!r}, but the file has decimal commas. Use one mark, and no digit grouping."
            )
        try:
            number = float((cell.replace(",", ".") if self.decimal_comma else cell).replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{name} is {cell!r}, not a finite number such as 1234.5.")
        return number


def read_table(path: Path, required: Sequence[str], numeric: Sequence[str]) -> Table:
    """Read a CSV whose header has the `required` columns. The `numeric` ones tell its decimal mark."""
    try:
        rows, delimiter = _rows(path.read_text("utf-8-sig"), path, required)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV: {error}.") from error
    return Table(rows, delimiter != "," and any("," in row.get(name, "") for row in rows.values() for name in numeric))


def _rows(text: str, path: Path, required: Sequence[str]) -> tuple[dict[int, dict[str, str]], str]:
    """Return the rows under the header by line number, and the delimiter that the header uses."""
    lines = io.StringIO(text).readlines()
    for start, delimiter in ((start, delimiter) for start in range(_TITLE_ROWS) for delimiter in ",;\t"):
        cells = next(csv.reader(lines[start : start + 1], delimiter=delimiter, skipinitialspace=True), [])
        header = [name.strip().lower() for name in cells]
        if set(required) <= set(header):
            break
    else:
        raise InputError(f"{path} has no header row with the columns {' and '.join(required)}.")
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path} has more than one column named {', '.join(sorted(repeated))}.")
    rows = {}
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line, cells = start + 1 + reader.line_num, [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {line}: {len(cells)} cells under {len(header)} columns. Quote any commas.")
        if any(cells) and [cell.lower() for cell in cells] != header:
            rows[line] = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    return rows, delimiter
