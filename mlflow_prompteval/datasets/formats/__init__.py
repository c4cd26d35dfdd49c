"""The file formats. Each parses bytes as a table, and serializes the file with an edit applied."""

from collections.abc import Collection
from pathlib import Path

from mlflow_prompteval.core import UsageError

from .delimited import DelimitedFile
from .parquet import ParquetFile
from .records import JsonFile, JsonLinesFile, YamlFile
from .workbook import WorkbookFile

type TableFile = DelimitedFile | JsonFile | WorkbookFile | ParquetFile
FORMATS_BY_SUFFIX: dict[str, type[TableFile]] = {
    ".csv": DelimitedFile,
    ".tsv": DelimitedFile,
    ".json": JsonFile,
    ".jsonl": JsonLinesFile,
    ".ndjson": JsonLinesFile,
    ".yaml": YamlFile,
    ".yml": YamlFile,
    ".xlsx": WorkbookFile,
    ".parquet": ParquetFile,
}


def open_table(path: Path, data: bytes, column_names: Collection[str], encoding: str | None = None) -> TableFile:
    """Parse `data`, which is empty for a new file. The requested `column_names` help to locate the header."""
    if path.suffix.lower() not in FORMATS_BY_SUFFIX:
        suffixes = ", ".join(FORMATS_BY_SUFFIX)
        raise UsageError(f"{path}: is not a supported dataset format. Use one of {suffixes}, or case directories.")
    file_class = FORMATS_BY_SUFFIX[path.suffix.lower()]
    if issubclass(file_class, DelimitedFile | JsonFile):
        return file_class(data, str(path), column_names, encoding)
    return file_class(data, str(path), column_names)
