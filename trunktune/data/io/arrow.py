"""Read Arrow data: Parquet files, and the rows of a `datasets` data set."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from trunktune.data.conversation import Row
from trunktune.data.io.data_file import DataFile, NumberedRows

# Tools and tool calls are found somewhere below these keys.
_TOOL_KEYS = {
    *("tools", "functions", "toolConfig", "function", "parameters", "input_schema"),
    *("tool_calls", "function_call", "content", "parts", "value"),
}


def read_parquet(file: DataFile) -> NumberedRows:
    with file.open_bytes() as stream:
        reader = parquet.ParquetFile(stream)
        rows = (row for batch in reader.iter_batches(1024) for row in batch.to_pylist())
        yield from convert_arrow_rows(rows, reader.schema_arrow)


def convert_arrow_rows(rows: Iterable[Row], schema: pyarrow.Schema) -> NumberedRows:
    """Number the rows, and turn what JSON cannot hold (dates, decimals, bytes) into text."""
    float32_columns = [column.name for column in schema if pyarrow.types.is_float32(column.type)]
    for number, row in enumerate(rows, 1):
        for name in float32_columns:
            if row[name]:
                # Widened to 64 bits directly, 0.1 would read 0.10000000149011612.
                row[name] = float(str(np.float32(row[name])))
        yield number, json.loads(json.dumps(clean_nulls(row), default=to_text))


def to_text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def clean_nulls(value: Any, depth: int = 0, in_tools: bool = False) -> Any:
    """Turn NaN into None, and drop the null keys inside tools and tool calls.

    Arrow gives each object the keys of all the others, so a call would gain null arguments.
    """
    if isinstance(value, list):
        return [clean_nulls(item, depth, in_tools) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    if not isinstance(value, dict):
        return value
    keep_nulls = depth < 2 or not in_tools
    return {
        key: clean_nulls(item, depth + 1, in_tools or key in _TOOL_KEYS)
        for key, item in value.items()
        if item is not None or keep_nulls
    }
