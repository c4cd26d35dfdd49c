"""The `syntax` grader. It parses the output and never executes it."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from mlflow_prompteval.core import Grade, to_text

from .check import Check, GraderContext
from .values import parse_json

Language = Literal["python", "json", "regex"]


def parse_output(output: str, language: Language, prefill: str) -> Any:
    """Parse `output`, or raise a ValueError whose message is the reason for the failing grade."""
    try:
        return _parse_source(output.strip(), language)
    except ValueError:
        if prefill:  # such as an opening brace that the response continues
            with suppress(ValueError):
                return _parse_source((prefill + output).strip(), language)
        raise


def _parse_source(text: str, language: Language) -> Any:
    try:
        if not text:
            raise ValueError("it is empty")
        if text.startswith("```") or text.endswith("\n```"):
            raise ValueError("it has a Markdown code fence")
        if language == "json":
            return parse_json(text)
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text) if language == "python" else re.compile(text)
    except RecursionError, MemoryError:
        raise ValueError(f"Not valid {language}: it is nested too deeply") from None
    except (SyntaxError, ValueError, re.error, OverflowError) as error:
        raise ValueError(f"Not valid {language}: {error!s:.200}") from None


class Syntax(Check):
    """The entire output is valid Python, JSON or a regular expression."""

    criterion_keys: ClassVar = ("language",)

    language: Annotated[Language, BeforeValidator(lambda name: to_text(name).strip().lower())] | None = None

    def validate_settings(self) -> None:
        if not self.language:
            raise ValueError("syntax requires a language. Set language to python, json or regex.")

    async def grade(self, output: str, context: GraderContext) -> Grade:
        assert self.language
        try:
            parse_output(output, self.language, context.request.prefill)
        except ValueError as error:
            return Grade(False, reason=str(error))
        return Grade(True)
