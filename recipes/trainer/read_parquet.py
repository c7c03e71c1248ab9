"""Write a Parquet file out as JSON lines, a batch at a time. The doctor makes sense of them."""

import json
from typing import Any

import pyarrow
import pyarrow.parquet

from ...in_target import channel
from ...in_target.channel import Stop
from ...in_target.cutting import beginning

BATCH_ROWS = 256


def _class_names(table: Any) -> dict[str, list[str]]:
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}


def _as_text(value: Any) -> Any:
    return {"bytes": len(value)} if isinstance(value, bytes) else str(value)


def run(file: str, output: str) -> None:
    try:
        table = pyarrow.parquet.ParquetFile(file)
        channel.send(class_names=(named := _class_names(table)))
        with open(output, "w", encoding="utf-8") as lines:
            for batch in table.iter_batches(BATCH_ROWS):
                for row in batch.to_pylist():
                    row |= {name: None for name in named if row.get(name) == -1}  # The hub's mark for no label.
                    lines.write(json.dumps(row, default=_as_text, ensure_ascii=False) + "\n")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise Stop("unreadable", beginning(str(error), 300)) from error
