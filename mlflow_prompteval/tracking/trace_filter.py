"""Selects production traces according to `generation.traces`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

lazy from mlflow.entities import TraceInfo

from mlflow_prompteval.config.eval_config import TracesConfig
from mlflow_prompteval.core import UsageError, to_text

_DURATION_PATTERN = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_FILTER_SAFE_PATTERN = re.compile(r"[\w.:/@-]+")
# MLflow's filter parser treats these tag names as attributes.
_RESERVED_TAGS = {"name", "prompt", "text", "run_id", "timestamp", "execution_time", "end_time"}


class TraceFilter:
    """MLflow's filters cannot escape a quote, so tags and feedback are compared on the client."""

    def __init__(self, config: TracesConfig, source: str) -> None:
        self.config = config
        self.config_location = f"{source}: generation.traces"
        self.filter_string = " AND ".join(self._build_conditions())

    def matches_trace(self, info: TraceInfo) -> bool:
        tags_match = all(info.tags.get(key) == value for key, value in self.config.tags.items())
        feedback = [(entry.name, entry.feedback.value) for entry in info.assessments if entry.feedback and entry.valid]
        return tags_match and all(
            any(name == expected_name and _are_values_equal(value, expected) for name, value in feedback)
            for expected_name, expected in self.config.feedback.items()
        )

    def _build_conditions(self) -> Iterator[str]:
        config = self.config
        if config.since:
            yield f"trace.timestamp_ms >= {self._parse_timestamp_ms('since', config.since)}"
        if config.until:
            yield f"trace.timestamp_ms < {self._parse_timestamp_ms('until', config.until)}"
        if config.status:
            yield f"trace.status = '{config.status}'"
        if config.prompt:
            if not (version := re.fullmatch(r"(?:prompts:/)?([\w.-]+/\d+)", config.prompt)):
                raise UsageError(f"{self.config_location}.prompt: expected NAME/VERSION, such as tickets/3.")
            yield f"prompt = '{version[1]}'"
        for key, value in config.tags.items():
            if _FILTER_SAFE_PATTERN.fullmatch(key + value) and key.lower() not in _RESERVED_TAGS:
                yield f"tags.`{key}` = '{value}'"  # an optimization: `matches_trace` checks every tag
        if config.filter:
            yield config.filter

    def _parse_timestamp_ms(self, key: str, time_text: str) -> int:
        try:
            if duration := _DURATION_PATTERN.fullmatch(time_text):
                timestamp = datetime.now(UTC) - timedelta(**{_DURATION_UNITS[duration[2]]: float(duration[1])})
            else:
                timestamp = datetime.fromisoformat(time_text)
        except ValueError, OverflowError:
            raise UsageError(
                f"{self.config_location}.{key}: {time_text!r} is not a valid time. Use a duration such as 7d "
                "(s, m, h, d or w), or a date such as 2026-03-01."
            ) from None
        return int(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() * 1000)


def _are_values_equal(value: object, expected: object) -> bool:
    return value == expected or to_text(value) == to_text(expected)
