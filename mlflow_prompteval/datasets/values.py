"""Converts values from pandas, NumPy and Arrow to the JSON types that cases hold."""

import math
import sys
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from pathlib import PurePath
from typing import Any

from mlflow_prompteval.config import decode_text
from mlflow_prompteval.core import Attachment, UsageError


def normalize_value(value: Any) -> Any:
    """Convert `value` to JSON types. Every missing-value marker becomes None, so that no `nan` reaches a prompt."""
    if value is None or type(value) in (str, int, bool) or isinstance(value, Attachment):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(key): normalize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [normalize_value(item) for item in value]
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, PurePath):
        return f"file://{value.as_posix()}"
    if isinstance(value, bytes):
        return decode_text(value, f"The bytes {value!r:.40}")[0]
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return normalize_value(getattr(value, method)())
    return normalize_value(value.value) if isinstance(value, Enum) else str(value)


def convert_dataframe(frame: Any) -> list[dict[str, Any]]:
    if not frame.columns.is_unique:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise UsageError(f"The DataFrame has the column '{duplicate}' twice. Rename one.")
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    records: list[dict[str, Any]] = frame.to_dict("records")
    for column in frame.select_dtypes("float").columns:
        # One missing value turns a column of integers into floats, and 3 would be sent as 3.0.
        if frame[column].hasnans and (frame[column].dropna() % 1 == 0).all():
            for record in records:
                record[column] = None if normalize_value(record[column]) is None else int(record[column])
    return records
