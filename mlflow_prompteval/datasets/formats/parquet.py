import io
from collections.abc import Collection
from contextlib import suppress
from typing import Any

lazy import pyarrow.parquet

from mlflow_prompteval.config import MAX_FILE_BYTES
from mlflow_prompteval.core import UsageError, to_text

from ..table import Table, TableEdit, flatten_record, unflatten_row
from ..values import normalize_value


class ParquetFile:
    def __init__(self, data: bytes, source: str, column_names: Collection[str]) -> None:
        self.arrow_table = _read_arrow_table(data, source) if data else None
        self.records: list[dict[str, Any]] = self.arrow_table.to_pylist() if self.arrow_table else []
        rows = [flatten_record(normalize_value(_drop_pandas_index(record)), column_names) for record in self.records]
        self.table = Table(source, rows, row_unit="row")

    def serialize_edit(self, edit: TableEdit) -> bytes:
        rows = [flatten_record(record) | edit.changed_rows.get(index, {}) for index, record in enumerate(self.records)]
        rows += edit.added_rows
        types = {field.name: field.type for field in self.arrow_table.flatten().schema} if self.arrow_table else {}
        table = Table("", rows)
        arrays = {name: _build_arrow_array(table.get_column_values(name), types.get(name)) for name in table.columns}
        columns = unflatten_row(arrays, self.arrow_table.column_names if self.arrow_table else ())
        for name, fields in columns.items():
            if isinstance(fields, dict):
                columns[name] = pyarrow.StructArray.from_arrays(list(fields.values()), list(fields))
        pyarrow.parquet.write_table(pyarrow.table(columns), buffer := io.BytesIO())
        return buffer.getvalue()


def _drop_pandas_index(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if not name.startswith("__index_level_")}


def _read_arrow_table(data: bytes, source: str) -> Any:
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        if sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)) > MAX_FILE_BYTES:
            raise UsageError(f"{source}: unpacks to more than the limit of {MAX_FILE_BYTES // 10**6:,} MB.")
        return file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{source}: cannot be read as Parquet: {error}") from None


def _build_arrow_array(values: list[Any], arrow_type: Any) -> Any:
    """Build an array of `arrow_type` if that represents `values` exactly, and otherwise a string array."""
    texts = [None if value is None else to_text(value) for value in values]
    with suppress(pyarrow.ArrowException, OverflowError, TypeError):
        is_primitive = arrow_type and not arrow_type.num_fields
        array = pyarrow.array(texts).cast(arrow_type) if is_primitive else pyarrow.array(values)
        if [None if value is None else to_text(value) for value in array.to_pylist()] == texts:
            return array
    return pyarrow.array(texts, pyarrow.string())
