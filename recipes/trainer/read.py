"""Turn a JSONL, CSV or Parquet file into plain rows. The doctor makes sense of their columns."""

import csv
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import datasets

from ...in_target.channel import Stop
from ...in_target.task_entry import root_cause

SEPARATORS = ",;\t|"
TITLE_LINES = 20


def _csv_options(file: Path) -> dict[str, Any]:
    """The header is the first line that names two columns; spreadsheets put titles above it."""
    with file.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(itertools.islice(lines, TITLE_LINES)):
            splits = {separator: next(csv.reader([line], delimiter=separator), []) for separator in SEPARATORS}
            separator, cells = max(splits.items(), key=lambda split: len(split[1]))
            if sum(bool(cell.strip()) for cell in cells) > 1:
                names = [str(index) for index in range(len(cells))]
                return {
                    "sep": separator,
                    "skiprows": number,
                    "skipinitialspace": True,
                    "encoding": "utf-8-sig",
                    # The header is read as a row, so that a longer row is an error and not an index.
                    "header": None,
                    "names": names,
                    "features": datasets.Features(dict.fromkeys(names, datasets.Value("string"))),
                    "na_filter": False,  # "None" and "NA" are labels.
                }
    raise Stop("no-header")


def _read(file: Path, kind: str, scratch: Path, most_rows: int) -> dict[str, Any]:
    link = scratch / f"rows.{kind}"  # datasets takes brackets and stars in a name for a pattern.
    link.symlink_to(file)
    if kind == "json":
        file.read_text(encoding="utf-8")  # Its parser would blame the syntax for a wrong encoding.
    options = _csv_options(file) if kind == "csv" else {}
    table = getattr(datasets.Dataset, f"from_{kind}")(str(link), cache_dir=str(scratch), **options)
    first = int(kind == "csv")
    columns = list(table[0].values()) if first else table.column_names
    numbers = range(first, len(table))
    kept = sorted(random.Random(0).sample(numbers, min(most_rows, len(numbers))))
    return {
        "columns": columns,
        "numbers": [number + 1 - first for number in kept],
        "rows": [list(row.values()) for row in table.select(kept).to_list()] if kept else [],
        "class_names": {name: feature.names for name, feature in table.features.items() if hasattr(feature, "names")},
    }


def run(file: str, kind: str, most_rows: int, output: str) -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            table = _read(Path(file), kind, Path(scratch), most_rows)
        # Python's JSON would write a missing number as NaN, which is not JSON.
        text = json.dumps(json.loads(json.dumps(table, default=str), parse_constant=lambda _: None), ensure_ascii=False)
        Path(output).write_text(text, encoding="utf-8")
    except Stop:
        raise
    except Exception as error:
        root = root_cause(error)
        raise Stop("encoding" if isinstance(root, UnicodeError) else "unreadable", str(root)[:300]) from error
