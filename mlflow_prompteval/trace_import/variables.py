"""Extracts the values of the prompt's variables from a trace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from mlflow_prompteval.config import decode_json
from mlflow_prompteval.core import Prompt, to_text
from mlflow_prompteval.core.production_trace import Span
from mlflow_prompteval.core.prompt import is_conversation

from .llama_index import normalize_llama_index_span
from .model_calls import ATTACHMENT_URI_PREFIX, ModelCall, extract_model_calls, parse_turns
from .template_matcher import TemplateMatcher, VariableValues

_MISSING = object()
_ATTACHMENT_ERROR_MESSAGE = "An input contains an image or a file, which cannot be redacted."
_MISSING_HISTORY_MESSAGE = (
    "The earlier turns are not in the trace: a call refers to them by previous_response_id, conversation or "
    "item_reference. Send the whole conversation in input to import such calls."
)


class UnmatchedTraceError(Exception):
    """The variables cannot be extracted from a trace. The message gives the cause and quotes no trace data."""


class VariableExtractor:
    def __init__(
        self, prompts: Sequence[Prompt], history: Iterable[Prompt], input_paths: Mapping[str, str], default_name: str
    ) -> None:
        """`history` holds earlier prompt versions. `default_name` names the input if there are no variables."""
        names = dict.fromkeys([*(name for prompt in prompts for name in prompt.variables), *input_paths])
        self.names = list(names or [default_name])
        self._accepts_any_name = not names
        self._input_paths = input_paths
        matchers = {prompt.text: TemplateMatcher(prompt) for prompt in [*prompts, *history]}
        # Most specific first: a shorter version also matches, with the added text captured by a variable.
        self._matchers = sorted(matchers.values(), key=lambda matcher: matcher.specificity, reverse=True)

    def extract_inputs(self, spans: Sequence[Span]) -> tuple[VariableValues, set[str]]:
        """Return the inputs, and the ids of the spans whose output is the prompt's output."""
        spans = list(map(normalize_llama_index_span, spans))
        root, calls = spans[0], extract_model_calls(spans)
        # SDK spans are excluded: their `input` or `messages` is rendered text, even if a variable has that name.
        call_ids = {call.span_id for call in calls}
        functions = [span for span in spans if not (span["id"] in call_ids and "model" in span["inputs"])]
        known = self._extract_by_name(root) if functions and functions[0] is root else {}
        known |= self._extract_by_path(root)
        match = self._extract_from_calls([call for call in calls if not call.lacks_history], known)
        if match is None and any(call.lacks_history for call in calls):
            raise UnmatchedTraceError(_MISSING_HISTORY_MESSAGE)
        values, span_id = match or self._extract_from_spans(functions, known, calls)
        if missing_names := [name for name in self.names if name not in values]:
            raise UnmatchedTraceError(self._describe_mismatch(missing_names, root, calls))
        inputs = {name: _normalize_input(values[name]) for name in self.names}
        if any(marker in to_text(inputs) for marker in (ATTACHMENT_URI_PREFIX, ";base64,")):
            raise UnmatchedTraceError(_ATTACHMENT_ERROR_MESSAGE)
        if any(to_text(value).startswith("file://") for value in inputs.values()):
            raise UnmatchedTraceError("An input starts with file://, which a dataset would resolve to a local file.")
        return inputs, {root["id"], span_id or root["id"], *(call_ids if len(call_ids) == 1 else ())}

    def _extract_by_name(self, span: Span) -> VariableValues:
        return {name: value for name in self.names if (value := _find_argument(span["inputs"], name)) is not _MISSING}

    def _extract_by_path(self, root: Span) -> VariableValues:
        values = {name: _resolve_path(root["inputs"], path) for name, path in self._input_paths.items()}
        for name, path in self._input_paths.items():
            if values[name] is _MISSING:
                raise UnmatchedTraceError(f"traces.inputs.{name}: path '{path}' not found. {_describe_inputs(root)}")
        return values

    def _extract_from_calls(self, calls: list[ModelCall], known: VariableValues) -> tuple[VariableValues, str] | None:
        for matcher, call in product(self._matchers, calls):
            if (matched := matcher.match_call(call)) is None:
                continue
            if len(matched) == len(self.names) == 1:  # the only variable may have been renamed in a later version
                matched = dict(zip(self.names, matched.values(), strict=True))
            values = matched | {
                name: value
                for name, value in known.items()
                if name in self._input_paths or name not in matched or not _was_transformed(value, matched[name])
            }
            if values.keys() >= set(self.names):
                return values, call.span_id
        return None

    def _extract_from_spans(
        self, function_spans: list[Span], known: VariableValues, calls: list[ModelCall]
    ) -> tuple[VariableValues, str | None]:
        for span in function_spans:
            if len(values := self._extract_by_name(span) | known) == len(self.names):
                return values, span["id"]
        if function_spans and len(self.names) == 1:
            match function_spans[0]["inputs"]:
                case str(text) if not calls:
                    implied_call = ModelCall(function_spans[0]["id"], "", [{"role": "user", "content": text}])
                    return self._extract_from_calls([implied_call], {}) or ({self.names[0]: text}, None)
                case {**arguments} if self._accepts_any_name and len(arguments) == 1:
                    return dict(zip(self.names, arguments.values(), strict=True)), None
        return known, None

    def _describe_mismatch(self, missing_names: list[str], root: Span, calls: list[ModelCall]) -> str:
        if any(ATTACHMENT_URI_PREFIX in to_text(call.turns) for call in calls):
            return _ATTACHMENT_ERROR_MESSAGE
        if self._extract_from_calls([replace(call, turns=call.turns[-1:]) for call in calls], {}):
            return "Only the last turn matches the prompt. To keep earlier turns, add a {{ history }} message to it."
        if [call.span_id for call in calls] == [root["id"]]:
            return "The trace is one model call, which matches no prompt version unambiguously."
        cause = "no model call matches a prompt version unambiguously" if calls else "no model call was traced"
        summary = f"No span input is named {', '.join(missing_names)}, and {cause}."
        return f"{summary} {_describe_inputs(root)} Map them in traces.inputs."


def _was_transformed(argument: Any, sent_value: Any) -> bool:
    """Return whether the app transformed `argument`, so that rendering it would not reproduce `sent_value`."""
    if is_conversation(sent_value):  # a chat function often receives only the last message, and adds the history
        return True
    if not isinstance(argument, Mapping | list) or parse_turns(argument):
        return False
    try:  # An app may send one field of an object, or a list of documents joined by blank lines.
        return bool(decode_json(sent_value) != argument)
    except ValueError:
        return True


def _find_argument(inputs: Any, name: str) -> Any:
    """Return the argument `name` or, failing that, the field `name` if exactly one argument has it."""
    if not isinstance(inputs, Mapping):
        return _MISSING
    if name in inputs:
        return inputs[name]
    fields = [value[name] for value in inputs.values() if isinstance(value, Mapping) and name in value]
    return fields[0] if len(fields) == 1 else _resolve_path(inputs, name)


def _resolve_path(value: Any, path: str) -> Any:
    for segment in filter(None, path.replace("[", ".").replace("]", "").split(".")):
        try:
            value = value[int(segment) if isinstance(value, list) else segment]
        except LookupError, TypeError, ValueError:
            return _MISSING
    return value


def _normalize_input(value: Any) -> Any:
    return "" if value is None else parse_turns(value) or value


def _describe_inputs(root: Span) -> str:
    inputs = root["inputs"] if isinstance(root["inputs"], Mapping) else {}
    # A key can be personal data, such as an email address, so only lowercase identifiers are listed.
    names = [name for name in inputs if name.isidentifier() and name.islower()][:10]
    return f"The root span's inputs are: {', '.join(names)}." if names else "The root span has no named inputs."
