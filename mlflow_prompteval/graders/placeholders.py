"""Settings that are templated per case, such as `max_sentences: "{{ max_sentences }}"`."""

import re
from collections.abc import Mapping
from typing import Any

from mlflow_prompteval.core import is_blank, to_text
from mlflow_prompteval.core.prompt import VARIABLE_PATTERN

REGEX_SETTINGS = ("pattern", "extract")


def find_placeholders(setting: object) -> list[str]:
    """Return the column names that `setting` references, at any depth."""
    if isinstance(setting, Mapping):
        setting = list(setting.values())
    if isinstance(setting, list | tuple):
        return [name for item in setting for name in find_placeholders(item)]
    return VARIABLE_PATTERN.findall(setting) if isinstance(setting, str) else []


def render_settings(settings: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Render `settings` with the `columns` of one case, omitting templates that render empty."""
    rendered = {key: _render_setting(value, columns, key in REGEX_SETTINGS) for key, value in settings.items()}
    empty_keys = {key for key, value in rendered.items() if is_blank(value) or value in ([], {})}
    return {key: rendered[key] for key in settings if key not in empty_keys or not find_placeholders(settings[key])}


def _render_setting(template: Any, columns: Mapping[str, Any], is_pattern: bool) -> Any:
    if isinstance(template, Mapping):
        return render_settings(template, columns)
    if isinstance(template, list | tuple):
        return list(render_settings({str(index): item for index, item in enumerate(template)}, columns).values())
    if not isinstance(template, str):
        return template
    if full_match := VARIABLE_PATTERN.fullmatch(template):
        return columns.get(full_match[1])
    if not is_pattern:
        return VARIABLE_PATTERN.sub(lambda match: to_text(columns.get(match[1])), template)
    # A value inside a longer pattern is a literal. An empty literal would make the pattern match too much.
    if any(is_blank(columns.get(name)) for name in find_placeholders(template)):
        return None
    return VARIABLE_PATTERN.sub(lambda match: re.escape(to_text(columns[match[1]])), template)
