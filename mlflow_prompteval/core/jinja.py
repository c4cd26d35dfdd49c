"""Sandboxed Jinja2 templates, for prompts that set `template: jinja2`."""

import secrets
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, UndefinedError, meta, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .case import Attachment
from .errors import UsageError
from .text import format_suggestion, to_text

# Encloses the index of an attachment in the rendered text. It is random, so that no value can contain it.
_ATTACHMENT_DELIMITER = secrets.token_hex(16)
_ATTACHMENTS_KEY = "printed attachments"  # not an identifier, so no template can refer to it


@pass_context
def _format_value(context: Context, value: object) -> str:
    if value is None:
        raise UndefinedError("an expression that it prints is null")
    if not isinstance(value, Attachment):
        return to_text(value)
    attachments = context[_ATTACHMENTS_KEY]
    attachments.append(value)
    return f"{_ATTACHMENT_DELIMITER}{len(attachments) - 1}{_ATTACHMENT_DELIMITER}"


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, finalize=_format_value, keep_trailing_newline=True
)


def find_jinja_variables(source: str) -> list[str]:
    """Return the variables that `source` reads, in order. Raise ValueError if it is not a valid template."""
    try:
        _compile_template(source)
    except TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of a message is not valid Jinja2: {error.message}") from None
    tree = _ENVIRONMENT.parse(source)
    undeclared_names = meta.find_undeclared_variables(tree)
    return [node.name for node in tree.find_all(nodes.Name) if node.name in undeclared_names]


def render_jinja(source: str, values: Mapping[str, Any]) -> list[Any]:
    """Return the text and attachments in order. Values are data, and are never rendered as templates."""
    attachments: list[Attachment] = []
    try:
        text = _compile_template(source).render({**values, _ATTACHMENTS_KEY: attachments})
    except Exception as error:  # a template's expressions can raise anything
        missing_names = (name for name in find_jinja_variables(source) if str(error) == f"'{name}' is undefined")
        hint = next((format_suggestion(name, values) for name in missing_names), "")
        raise UsageError(f"The Jinja2 template cannot be rendered: {error}. {hint}".rstrip()) from None
    pieces: list[Any] = text.split(_ATTACHMENT_DELIMITER)
    pieces[1::2] = [attachments[int(index)] for index in pieces[1::2]]
    return pieces


@lru_cache(maxsize=256)
def _compile_template(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)
