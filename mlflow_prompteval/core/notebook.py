"""Notebook rendering, as an extension point so that the result types do not depend on `reports`."""

from functools import singledispatch


@singledispatch
def render_notebook_html(value: object) -> str | None:
    """`reports.notebook` registers the implementations. With `None` a notebook shows the `repr`."""
    return None
