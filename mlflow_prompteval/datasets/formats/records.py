"""JSON, JSON Lines and YAML files. An edit rewrites only the records that it changes."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from mlflow_prompteval.config import dump_yaml, parse_json, parse_yaml
from mlflow_prompteval.core import UsageError

from ..table import Row, Table, TableEdit, flatten_record, unflatten_row
from .text import Replacement, TextFile, apply_replacements
from .yaml_editing import compose_source_tree, find_node_end, iter_replacements

type Span = tuple[int, int]
CASE_LIST_KEYS = ("cases", "tests", "samples", "examples", "data", "records", "rows", "items")


def _serialize_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


class JsonFile(TextFile):
    """A list of records, alone or under a key. Subclasses override the syntax."""

    def __init__(self, data: bytes, source: str, column_names: Collection[str], encoding: str | None) -> None:
        super().__init__(data, source, encoding)
        self.table = Table(source, [])
        self.document = self._parse_document()
        self.list_key = self._find_list_key() if isinstance(self.document, dict) else None
        records = self.document if self.list_key is None else self.document[self.list_key]
        if not isinstance(records, list | None):
            raise UsageError(f"{source}: should be a list of cases, or have one under 'cases'.")
        for index, record in enumerate(records or ()):
            if not isinstance(record, dict):
                raise UsageError(
                    f"{source}: {self.table.format_location(index)}: should be a mapping of columns to values, "
                    f'such as {{"input": ..., "expected": ...}}, not {record!r:.60}.'
                )
            self.table.rows.append(flatten_record(record, column_names))

    def serialize_edit(self, edit: TableEdit) -> bytes:
        records = list(map(unflatten_row, edit.added_rows))
        if not self.table.rows:
            document = self.document | {self.list_key: records} if self.list_key else records
            return self.encode_text(self._format_document(document).replace("\n", self.newline))
        spans = list(self._iter_record_spans())
        replacements: list[Replacement] = []
        for index, changes in sorted(edit.changed_rows.items()):
            record = unflatten_row(self.table.rows[index] | changes)
            replacements += self._iter_replacements(index, spans[index], record)
        separator, end = self._get_record_separator(spans[-1]), spans[-1][1]
        replacements += [(end, end, separator + self._format_record(record, spans[-1])) for record in records]
        return self.encode_text(apply_replacements(self.text, replacements, self.newline))

    def _find_list_key(self) -> str | None:
        if "defaultTest" in self.document:
            raise UsageError(f"{self.source}: defaultTest is not supported. Use eval.yaml's graders.")
        lists = {key: value for key, value in self.document.items() if isinstance(value, list)}
        keys = [key for key, items in lists.items() if all(isinstance(item, dict) for item in items)]
        keys = [key for key in keys if key.lower() in CASE_LIST_KEYS or len(self.document) == 1]
        return keys[0] if len(keys) == 1 else None

    def _parse_document(self) -> Any:
        return parse_json(self.text, self.source) if self.text.strip() else None

    def _format_document(self, document: Any) -> str:
        return _serialize_json(document, 2) + "\n"

    def _iter_record_spans(self) -> Iterator[Span]:
        list_opening = self.list_key and re.search(rf'"{re.escape(self.list_key)}"\s*:\s*\[', self.text)
        decoder, end = json.JSONDecoder(), list_opening.end() if list_opening else 0
        for _ in self.table.rows:
            start = self.text.index("{", end)
            end = decoder.raw_decode(self.text, start)[1]
            yield start, end

    def _iter_replacements(self, index: int, span: Span, record: Row) -> Iterator[Replacement]:
        yield *span, self._format_record(record, span)

    def _format_record(self, record: Row, span: Span) -> str:
        """Format `record` with the layout of the record at `span`."""
        text = self._serialize_record(record, is_multiline="\n" in self.text[slice(*span)])
        return text.replace("\n", "\n" + " " * len(self._get_line_prefix(span))) if "\n" in text else text

    def _serialize_record(self, record: Row, is_multiline: bool) -> str:
        return _serialize_json(record, 2 if is_multiline else None)

    def _get_line_prefix(self, span: Span) -> str:
        return self.text[self.text.rfind(self.newline[-1], 0, span[0]) + 1 : span[0]]

    def _get_record_separator(self, last_span: Span) -> str:
        prefix = self._get_line_prefix(last_span)
        return ", " if prefix.strip() else f",\n{prefix}"


class JsonLinesFile(JsonFile):
    def _parse_document(self) -> Any:
        if self.text.lstrip().startswith("["):
            raise UsageError(f"{self.source}: holds a list, not one {{...}} on each line. Rename it to .json.")
        lines = {number: line for number, line in enumerate(self.text.split(self.newline[-1]), 1) if line.strip()}
        self.table.row_labels, self.table.row_unit = list(lines), "line"
        return [parse_json(line, self.source, number) for number, line in lines.items()]

    def _format_document(self, document: Any) -> str:
        return "".join(_serialize_json(record) + "\n" for record in document)

    def _iter_record_spans(self) -> Iterator[Span]:
        return (match.span() for match in re.finditer(r"\S[^\r\n]*", self.text))

    def _get_record_separator(self, last_span: Span) -> str:
        return "\n"


class YamlFile(JsonFile):
    def _parse_document(self) -> Any:
        return parse_yaml(self.text, self.source)

    def _format_document(self, document: Any) -> str:
        comments = [f"{line}\n" for line in self.text.splitlines() if line.startswith("#")]
        # One record at a time, because PyYAML builds a node for every value before it writes any.
        parts = [[record] for record in document] if isinstance(document, list) else [document]
        return "".join([*comments, *map(dump_yaml, parts)])

    def _iter_record_spans(self) -> Iterator[Span]:
        self.list_node = compose_source_tree(self.text)
        if self.list_key:
            self.list_node = next(value for key, value in self.list_node.value if key.value == self.list_key)
        for node in self.list_node.value:
            yield node.start_mark.index, find_node_end(self.text, node, include_comment=not self.list_node.flow_style)

    def _iter_replacements(self, index: int, span: Span, record: Row) -> Iterator[Replacement]:
        return iter_replacements(self.text, self.list_node.value[index], unflatten_row(self.table.rows[index]), record)

    def _serialize_record(self, record: Row, is_multiline: bool) -> str:
        return _serialize_json(record) if self.list_node.flow_style else dump_yaml(record).removesuffix("\n")

    def _get_record_separator(self, last_span: Span) -> str:
        if self.list_node.flow_style:
            return super()._get_record_separator(last_span)
        return "\n" + f"{' ' * self.list_node.start_mark.column}-".ljust(len(self._get_line_prefix(last_span)))
