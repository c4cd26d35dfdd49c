"""YAML in which scalars such as `No`, `007`, `1.10` and dates stay as typed."""

import re
from pathlib import Path
from typing import Any

import yaml

from mlflow_prompteval.core import UsageError

from .text_io import MAX_NESTING_DEPTH, read_text

MAX_ALIAS_CHARACTERS = 100_000_000  # that expanding its aliases may add to a document

_KEYWORD_VALUES = {
    convert_case(keyword): value
    for keyword, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for convert_case in (str.lower, str.title, str.upper)
}
_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?(e[-+][0-9]+)?")
_HASH_NUMBER_PATTERN = re.compile(r" #\d")  # as in "Order #123 is late"
_BLOCK_ESCAPE_PATTERN = re.compile("[\x85\u2028\u2029]")
_FLOW_ESCAPE_PATTERN = re.compile("[\n\x85\u2028\u2029]")
_DEPTH_LIMIT_MESSAGE = f"is nested deeper than the limit of {MAX_NESTING_DEPTH} levels. Flatten it."
_ALIAS_LIMIT_MESSAGE = f"aliases expand past the limit of {MAX_ALIAS_CHARACTERS:,} characters. Use fewer."
_QUOTING_HINT = "Put the value in quotes, or write it as a | block."
_TAG_MESSAGE = f"a value that starts with ! is a tag, which is not supported. {_QUOTING_HINT}"


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """Parse the one non-empty document in `text`. Error messages start with `source`."""
    try:
        return _DocumentLoader(text).load_document()
    except yaml.MarkedYAMLError as error:
        raise UsageError(f"{source}: {_format_yaml_error(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line_number = text.encode().count(b"\n", 0, error.position) + 1
        raise UsageError(f"{source}: line {line_number}: has a control character. Remove it.") from None


def dump_yaml(value: Any, *, flow_style: bool = False) -> str:
    """Serialize `value` so that `parse_yaml` and other parsers read it back. `flow_style` gives a single line."""
    options: dict[str, Any] = {"allow_unicode": True, "sort_keys": False, "width": 10**9}
    text: str = yaml.dump(value, Dumper=_CDumper, default_flow_style=flow_style, **options)
    if "\\U" in text:  # libyaml escapes emoji, which PyYAML's slower emitter keeps readable
        text = yaml.dump(value, Dumper=_PythonDumper, default_flow_style=flow_style, **options)
    return text


class _Representer(yaml.representer.SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Trailing blank lines in a block scalar need a document end marker, after which no record could follow.
        pattern = _FLOW_ESCAPE_PATTERN if self.default_flow_style else _BLOCK_ESCAPE_PATTERN
        needs_quotes = pattern.search(text) or text.endswith("\n\n") or _parse_plain_scalar(text) != text
        style = '"' if needs_quotes else "|" if "\n" in text.strip() else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


class _CDumper(_Representer, yaml.CSafeDumper):
    pass


class _PythonDumper(_Representer, yaml.SafeDumper):
    pass


def _parse_plain_scalar(text: str) -> Any:
    """Convert an unquoted scalar. It becomes a number only if that number prints as `text`."""
    if match := _NUMBER_PATTERN.fullmatch(text):
        number = float(text) if match.lastindex else int(text)
        return number if repr(number) == text.replace(".0e", "e") else text
    return _KEYWORD_VALUES.get(text, text)


class _ValidationError(yaml.MarkedYAMLError):
    def __init__(self, event: Any, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=event.start_mark)


class _DocumentLoader:
    """Builds values from libyaml's events, so a limit is enforced before the rest of the text is parsed.

    PyYAML's loaders first compose a node graph, which takes twice as long, and they reject a redefined anchor.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.events = yaml.parse(text, yaml.CSafeLoader)
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its expanded length and its expanded height
        self.alias_characters = 0
        self.max_depth = 0  # within the node that is being loaded

    def load_document(self) -> Any:
        document = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self._load_node(event, 0)) is not None:
                if document is not None:
                    raise _ValidationError(event, "a second document starts here. Remove the --- above it.")
                document = value
        return document

    def _load_node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|null|seq|map)", event.tag):
            raise _ValidationError(event, _TAG_MESSAGE)
        if depth > MAX_NESTING_DEPTH:
            raise _ValidationError(event, _DEPTH_LIMIT_MESSAGE)
        expanded_start, end_event = event.start_mark.index + self.alias_characters, event
        outer_max_depth, self.max_depth = self.max_depth, depth
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_string = event.style or (event.tag or "").endswith("str")
            value = event.value if is_string else _parse_plain_scalar(event.value)
            is_plain_text = isinstance(value, str) and not event.style
            if is_plain_text and _HASH_NUMBER_PATTERN.match(self.text, end_event.end_mark.index):
                raise _ValidationError(event, f"# starts a comment, which cuts the value short. {_QUOTING_HINT}")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(end_event := next(self.events), yaml.SequenceEndEvent):
                value.append(self._load_node(end_event, depth + 1))
        else:
            value, end_event = self._load_mapping(depth + 1)
        if event.anchor:
            expanded_length = end_event.end_mark.index + self.alias_characters - expanded_start
            self.anchors[event.anchor] = value, expanded_length, self.max_depth - depth
        self.max_depth = max(self.max_depth, outer_max_depth)
        return value

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise _ValidationError(event, f"*{event.anchor} is an alias, but nothing above defines it. {_QUOTING_HINT}")
        value, expanded_length, height = self.anchors[event.anchor]
        self.alias_characters += expanded_length
        self.max_depth = max(self.max_depth, depth + height)
        if self.max_depth > MAX_NESTING_DEPTH:
            raise _ValidationError(event, _DEPTH_LIMIT_MESSAGE)
        if self.alias_characters > MAX_ALIAS_CHARACTERS:
            raise _ValidationError(event, _ALIAS_LIMIT_MESSAGE)
        return value

    def _load_mapping(self, depth: int) -> tuple[dict[str, Any], Any]:
        """Return the mapping and its end event."""
        entries: dict[str, Any] = {}
        merged_entries: dict[str, Any] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _ValidationError(key, f"a value that starts with {{{{ is read as a mapping. {_QUOTING_HINT}")
            if key.value in entries:
                raise _ValidationError(key, f"the key '{key.value}' appears twice. Remove or rename one.")
            value = self._load_node(next(self.events), depth)
            if key.value != "<<" or key.style:
                entries[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _ValidationError(key, "<< merges mappings only. Give it an alias of one.")
                merged_entries = base | merged_entries
        return merged_entries | entries, key


def _format_yaml_error(error: yaml.MarkedYAMLError, text: str) -> str:
    token_start_mark = error.context_mark if "while scanning" in (error.context or "") else None
    line_index = mark.line if (mark := token_start_mark or error.problem_mark) else 0
    if "nesting depth" in str(error.problem):  # libyaml's own limit, which its lookahead can reach first
        return f"line {line_index + 1}: {_DEPTH_LIMIT_MESSAGE}"
    if isinstance(error, _ValidationError):
        return f"line {line_index + 1}: {error.problem}"
    context_lines = "\n".join(text.split("\n")[max(line_index - 1, 0) : line_index + 2])
    if re.search(r"(?m)^[ -]*\t", context_lines):
        hint = "Indent with spaces, not tabs."
    elif re.search(r"(?m)(:|^[ -]*)\xa0", context_lines):
        hint = "Replace the no-break spaces with ordinary ones."
    elif text.lstrip().startswith("```"):
        hint = "Remove the ``` lines."
    elif "quoted scalar" in (error.context or ""):
        hint = "Close the quote, and use single quotes around text with backslashes."
    else:
        hint = "Check the indentation, and put quotes around a value that has ': ' or starts with a symbol."
    return f"line {line_index + 1}: is not valid YAML: {error.problem}. {hint}"
