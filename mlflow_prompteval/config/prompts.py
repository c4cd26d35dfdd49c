"""Parsing prompt files, and validating a prompt against a dataset."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from mlflow_prompteval.core import Dataset, Message, Prompt, Settings, UsageError, format_plural, format_suggestion
from mlflow_prompteval.core.prompt import VARIABLE_PATTERN
from mlflow_prompteval.core.validation import ConfigSection

from .eval_config import StringList
from .text_io import read_text
from .tool_choice import check_tool_choice, normalize_tool_choice
from .tool_definitions import check_tool_definitions
from .yaml_io import parse_yaml

TEXT_SUFFIXES = (".md", ".txt")
YAML_SUFFIXES = (".yaml", ".yml")

# A name with a single brace on either side of it.
SINGLE_BRACES_PATTERN = re.compile(r"(?<!\{)(?!\{{2,}[\w .-]+\}\})\{+ *([\w .-]+?) *\}+")
DOUBLE_BRACES_PATTERN = re.compile(r"\{\{\s*(\w*)[^{}]*\}\}")
JINJA_BLOCK_PATTERN = re.compile(r"\{%-?\s*(?:if|for)\b[^%]*%\}")


class PromptMessage(ConfigSection):
    role: Literal["system", "user", "assistant"]
    content: str

    @field_validator("role", mode="before")
    @classmethod
    def _normalize_role(cls, role: Any) -> str:
        return str(role).lower()


class PromptFile(ConfigSection):
    system: str | None = None
    messages: list[PromptMessage] = []
    model: str | None = None
    template: Literal["jinja2"] | None = None
    max_tokens: PositiveInt | None = None
    stop_sequences: StringList | None = None
    thinking: dict[str, Any] | None = None
    effort: str | None = None
    tools: list[dict[str, Any]] | None = None
    output_schema: dict[str, Any] | None = None
    temperature: float | None = Field(None, ge=0, le=2, strict=True)
    top_p: float | None = Field(None, ge=0, le=1, strict=True)
    seed: int | None = Field(None, strict=True)
    tool_choice: dict[str, Any] | None = None
    extra_body: dict[str, JsonValue] | None = None

    _normalize_tool_choice = field_validator("tool_choice", mode="before")(normalize_tool_choice)

    @field_validator("extra_body")
    @classmethod
    def _omit_empty_extra_body(cls, extra_body: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
        return extra_body or None

    @field_validator("thinking", mode="before")
    @classmethod
    def _expand_thinking_shorthand(cls, thinking: Any) -> Any:
        if isinstance(thinking, bool):
            thinking = "adaptive" if thinking else "disabled"
        return {"type": thinking} if isinstance(thinking, str) else thinking

    @model_validator(mode="after")
    def _validate_tools(self) -> Self:
        if any("name" not in tool or "input_schema" not in tool for tool in self.tools or ()):
            raise ValueError("each of the tools needs a 'name' and an 'input_schema'.")
        if self.tool_choice is not None:
            check_tool_choice(self.tool_choice, [tool["name"] for tool in self.tools or ()])
        return self


def load_prompt(path: Path) -> Prompt:
    return parse_prompt(read_text(path), path, str(path))


def parse_prompt(text: str, file: PurePath, source: str) -> Prompt:
    """Parse `text` in the format that the suffix of `file` implies."""
    if not text.strip():
        raise UsageError(f"{source}: is empty. Write the prompt in it.")
    if file.suffix.lower() in YAML_SUFFIXES:
        return parse_prompt_mapping(parse_yaml(text, source), source)
    if file.suffix.lower() in TEXT_SUFFIXES:
        return Prompt.from_text(text.replace("\r\n", "\n").rstrip("\n"))
    raise UsageError(f"{source}: a prompt file must end in {', '.join(TEXT_SUFFIXES + YAML_SUFFIXES)}.")


def parse_prompt_mapping(data: object, source: str) -> Prompt:
    file = PromptFile.parse_mapping({"messages": data} if isinstance(data, list) else data, source)
    system = [file.system, *(message.content for message in file.messages if message.role == "system")]
    prompt = Prompt(
        messages=tuple(Message(message.role, message.content) for message in file.messages if message.role != "system"),
        system="\n\n".join(filter(None, system)) or None,
        settings=Settings(**file.model_dump(exclude={"system", "messages", "model", "template"})),
        model=file.model,
        template=file.template,
    )
    try:
        _ = prompt.variables  # compiles a Jinja2 template
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    return prompt


def is_inline_prompt(source: object) -> bool:
    """Whether an entry of `prompts` is the prompt itself. A string that could be a mistyped path or URI is not."""
    if not isinstance(source, str):
        return True
    if "{{" in source or "\n" in source.strip():
        return True
    has_file_suffix = source.lower().endswith(TEXT_SUFFIXES + YAML_SUFFIXES)
    return len(source.split()) > 1 and not (has_file_suffix or source.startswith("prompts:/"))


def parse_inline_prompt(value: object, source: str) -> Prompt:
    return (
        parse_prompt(value, PurePath("inline.md"), source)
        if isinstance(value, str)
        else parse_prompt_mapping(value, source)
    )


def serialize_prompt(prompt: Prompt) -> Mapping[str, Any]:
    template = {"template": prompt.template} if prompt.template else {}
    return {"messages": prompt.to_chat_messages(), "model": prompt.model, **template, **prompt.settings.to_dict()}


def check_prompt(prompt: Prompt, dataset: Dataset, source: str, allow_runtime_variables: bool = False) -> None:
    """Raise UsageError if `prompt` would be sent with an unfilled variable or with the expected value."""
    input_names = list(dict.fromkeys(name for case in dataset.cases for name in case.inputs))
    check_tool_definitions(prompt.settings.tools or (), source)
    _check_braces(prompt, input_names, source)
    for name in prompt.variables:
        location = f"{source}: {{{{ {name} }}}}"
        if name in (dataset.expected_column, "expected", "__expected") and name not in input_names:
            raise UsageError(
                f"{location} is the expected value, so the model would be shown the answer. "
                "Remove it, or name another column in dataset.expected."
            )
        if prompt.template or (name not in input_names and allow_runtime_variables):
            continue
        if name not in input_names:
            raise UsageError(f"{location} is not an input of {dataset.name}. {format_suggestion(name, input_names)}")
        if missing_ids := [case.id for case in dataset.cases if case.inputs.get(name) is None]:
            raise UsageError(
                f"{location} is missing from {format_plural(len(missing_ids), 'case')} of {dataset.name} "
                f"({', '.join(missing_ids[:5])}). Give each a value, if only empty text."
            )
    if prompt.template and prompt.variables and not allow_runtime_variables:
        _check_rendering(prompt, dataset, source)


def _check_rendering(prompt: Prompt, dataset: Dataset, source: str) -> None:
    """A Jinja2 template may give a variable a default, so only rendering shows whether a case lacks a value."""
    for case in dataset.cases:
        try:
            prompt.render_request(case)
        except UsageError as error:
            raise UsageError(f"{source}: case {case.id}: {error}") from None


def _check_braces(prompt: Prompt, input_names: list[str], source: str) -> None:
    _check_single_braces(prompt.text, input_names, source)
    if not prompt.template:
        _check_no_template_code(prompt.text, input_names, source)


def _check_single_braces(text: str, input_names: list[str], source: str) -> None:
    columns = {name.casefold() for name in input_names}
    for match in SINGLE_BRACES_PATTERN.finditer(text):
        if match[1].casefold() in columns:
            raise UsageError(
                f"{source}: {match[0]} has single braces, so it would be sent literally. "
                f"Write {{{{ {match[1]} }}}} to fill in that column."
            )


def _check_no_template_code(text: str, input_names: list[str], source: str) -> None:
    columns = {name.casefold() for name in input_names}
    expressions = [
        match[0]
        for match in DOUBLE_BRACES_PATTERN.finditer(text)
        if match[1].casefold() in columns and not VARIABLE_PATTERN.fullmatch(match[0])
    ]
    if unsupported := expressions + JINJA_BLOCK_PATTERN.findall(text):
        raise UsageError(
            f"{source}: {unsupported[0]} is template code, but only plain {{{{ name }}}} variables are "
            "filled in. Put the finished value in a column, or set `template: jinja2` in a YAML prompt."
        )


def is_prompt_compatible(prompt: Prompt, original: Prompt) -> bool:
    """Whether `prompt` has the variables of `original`, and would pass `check_prompt` wherever that does."""
    try:
        _check_braces(prompt, list(original.variables), "")
    except UsageError:
        return False
    return set(prompt.variables) == set(original.variables)
