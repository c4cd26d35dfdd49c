"""Renders the Jinja templates, with every value escaped."""

from functools import cache

lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment

from .cases import format_case_title
from .document import UI_HINT
from .table import get_severity
from .text import escape_control_characters


def render_template(template_name: str, **values: object) -> str:
    return escape_control_characters(_get_environment().get_template(template_name).render(values))


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("mlflow_prompteval.reports")
    environment = ImmutableSandboxedEnvironment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(get_severity=get_severity, format_case_title=format_case_title, UI_HINT=UI_HINT)
    return environment
