"""Edits to YAML text at the source positions of PyYAML's nodes, which leave comments and layout unchanged."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from mlflow_prompteval.config import dump_yaml

from .text import Replacement

_TRAILING_COMMENT_PATTERN = re.compile(r"[ \t]*(#[^\r\n]*)?")


class _SourceComposer(yaml.CBaseLoader, yaml.composer.Composer):
    """Composes an alias as a scalar at its own position, where PyYAML would return the anchored node."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.anchors = {}
        if self.check_event(yaml.AliasEvent):
            alias: Any = self.get_event()
            return yaml.ScalarNode("", alias.anchor, alias.start_mark, alias.end_mark)
        return super().compose_node(parent, index)


def compose_source_tree(text: str) -> Any:
    """Return the root node of the first document in `text`, which must be valid YAML."""
    composer = _SourceComposer(text)
    composer.get_event()  # the start of the stream
    return composer.compose_document()


def find_node_end(text: str, node: Any, *, include_comment: bool = False) -> int:
    """Return the offset after the content of `node`. A block's own end mark is at the next token."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    end: int = node.start_mark.index + len(text[node.start_mark.index : node.end_mark.index].rstrip("\r\n"))
    return comment.end() if include_comment and (comment := _TRAILING_COMMENT_PATTERN.match(text, end)) else end


def iter_replacements(text: str, node: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Replacement]:
    """Yield the replacements that turn the mapping `old`, which `node` holds, into its superset `new`."""
    if not isinstance(node, yaml.MappingNode) or not node.value:  # an alias, or {}
        yield node.start_mark.index, node.end_mark.index, dump_yaml(new, flow_style=True).rstrip()
        return
    changes = {key: value for key, value in new.items() if key not in old or old[key] != value}
    for key_node, value_node in node.value:
        if (key := key_node.value) not in changes:
            continue
        value = changes.pop(key)
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from iter_replacements(text, value_node, old[key], value)
        else:  # on one line, since a comment may follow
            yield key_node.start_mark.index, find_node_end(text, value_node), _format_inline_entries({key: value})
    if changes:
        end = find_node_end(text, node.value[-1][1], include_comment=not node.flow_style)
        line_break = "\n" + " " * node.value[0][0].start_mark.column
        block_entries = f"\n{dump_yaml(changes)}".removesuffix("\n").replace("\n", line_break)
        yield end, end, f", {_format_inline_entries(changes)}" if node.flow_style else block_entries


def _format_inline_entries(entries: Mapping[str, Any]) -> str:
    return dump_yaml(entries, flow_style=True).removeprefix("{").removesuffix("}\n")
