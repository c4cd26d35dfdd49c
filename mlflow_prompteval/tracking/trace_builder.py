"""Builds the stored traces of a case result: one with its assessments, and one for each earlier turn."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlflow.entities import Assessment, AssessmentSource, Expectation, Feedback, TraceInfo, TraceLocation, TraceState

from mlflow_prompteval.core import CaseResult, GraderInfo, ModelResponse, Request, Trajectory, compute_digest, to_text

from . import storage_keys as keys
from .serialization import compute_case_result_digest
from .span_builder import (
    NANOSECONDS_PER_MILLISECOND,
    SpanDict,
    SpanSpec,
    build_spans,
    convert_usage,
    encode_value,
    get_current_time_ms,
    get_duration_ms,
    iter_step_specs,
    sanitize_text,
)
from .turns import build_chat_messages, is_conversation, split_turns

MAX_PREVIEW_LENGTH = 1000
MODEL_ERROR_RATIONALE = "The model gave no reply."
SESSION_KEY = "mlflow.trace.session"


class TraceRecord(NamedTuple):
    info: TraceInfo
    spans: list[SpanDict]  # the root span first


@dataclass(frozen=True)
class TraceBuilder:
    experiment_id: str
    run_id: str
    prompt_name: str
    prompt_version: int | None
    graders: tuple[GraderInfo, ...]
    input_names: Collection[str] | None = None  # the columns in a trace's inputs; None for all

    def build_traces(self, request: Request, case_result: CaseResult) -> list[TraceRecord]:
        """Return the traces in turn order. Only the last belongs to the run, so the run has one row for each case."""
        # Ids depend on the content, so that a resumed run recognizes the traces that it already wrote.
        digest = compute_digest([self.run_id, compute_case_result_digest(case_result)], 32)
        trajectory = case_result.trajectory
        *earlier_turns, last_turn = split_turns(trajectory) if trajectory else [None]
        metadata = {}
        if trajectory and is_conversation(trajectory):
            # The UI puts the session id into URLs and filters without escaping it.
            readable_id = re.sub(r"[^\w.-]", "_", case_result.case.id[:60])
            metadata[SESSION_KEY] = f"{readable_id}-{digest[:12]}"
        traces = [self._build_case_trace(f"tr-{digest}", request, case_result, last_turn, metadata)]
        tags = self._build_tags(case_result)
        for index, turn in reversed(list(enumerate(filter(None, earlier_turns)))):
            trace_id, end_ms = f"tr-{compute_digest([digest, index], 32)}", traces[-1].info.request_time - 1
            traces.append(self._build_turn_trace(trace_id, request, turn, end_ms, metadata, tags))
        return traces[::-1]

    def _build_case_trace(
        self,
        trace_id: str,
        request: Request,
        case_result: CaseResult,
        turn: Trajectory | None,
        metadata: dict[str, str],
    ) -> TraceRecord:
        case, trajectory = case_result.case, case_result.trajectory
        sample_key = {"case_id": case.id} | ({"repeat": case_result.repeat} if case_result.repeat else {})
        inputs = sample_key | self._select_inputs(case.inputs, sample_key)
        attributes: dict[str, object] = {"messages": request.to_chat_messages()}
        if turn and SESSION_KEY in metadata:
            attributes["mlflow.chat.messages"] = build_chat_messages(turn)
        tags = self._build_tags(case_result)
        if trajectory and trajectory.limit_reached:
            tags[keys.LIMIT_REACHED_TAG] = trajectory.limit_reached
        if not case_result.is_recheck:  # MLflow's run and compare views select traces by their source run.
            metadata = metadata | {"mlflow.sourceRun": self.run_id}
            tags["mlflow.eval.requestId"] = compute_digest(sample_key) if case_result.repeat else sanitize_text(case.id)
        response, error = turn.response if turn else None, case_result.model_error
        root = SpanSpec(
            self.prompt_name, "CHAIN", inputs, case_result.output, attributes, get_duration_ms(response), error
        )
        spans = _build_turn_spans(trace_id, root, request, turn, get_current_time_ms())
        info = build_trace_info(trace_id, self.experiment_id, spans[0], response, metadata)
        info.response_preview = _format_preview(case_result.output or case_result.error)
        info.tags, info.assessments = tags, self._build_assessments(case_result, trace_id)
        return TraceRecord(info, spans)

    def _build_turn_trace(
        self,
        trace_id: str,
        request: Request,
        turn: Trajectory,
        end_ms: int,
        metadata: dict[str, str],
        tags: dict[str, str],
    ) -> TraceRecord:
        messages, output = build_chat_messages(turn), turn.response.display_text
        inputs, attributes = {"messages": messages[:-1]}, {"mlflow.chat.messages": messages}
        root = SpanSpec(self.prompt_name, "CHAIN", inputs, output, attributes, get_duration_ms(turn.response))
        spans = _build_turn_spans(trace_id, root, request, turn, end_ms)
        info = build_trace_info(trace_id, self.experiment_id, spans[0], turn.response, metadata)
        info.request_preview = _format_preview(messages[0]["content"])
        info.response_preview, info.tags = _format_preview(output), tags
        return TraceRecord(info, spans)

    def _select_inputs(self, inputs: Mapping[str, Any], reserved_names: Collection[str]) -> dict[str, Any]:
        """The compare view pairs rows by the exact text of the inputs, so nothing here depends on the variant."""
        names = inputs.keys() if self.input_names is None else inputs.keys() & self.input_names
        return {name: inputs[name] for name in sorted(names) if name not in reserved_names}

    def _build_tags(self, case_result: CaseResult) -> dict[str, str]:
        return {
            "mlflow.traceName": self.prompt_name,
            keys.FORMAT_TAG: str(keys.FORMAT_VERSION),  # also excludes the trace from production traffic
            keys.RUN_ID_TAG: self.run_id,
            keys.CASE_ID_TAG: sanitize_text(case_result.case.id),
            keys.REPEAT_TAG: str(case_result.repeat),
            **({keys.RECHECK_TAG: "true"} if case_result.is_recheck else {}),
            **keys.build_prompt_tags(self.prompt_name, self.prompt_version),
        }

    def _build_assessments(self, case_result: CaseResult, trace_id: str) -> list[Assessment]:
        code_source = AssessmentSource("CODE", "prompteval")
        assessments: list[Assessment] = []
        if case_result.passed is not None and all(grader.name != "passed" for grader in self.graders):
            assessments.append(Feedback("passed", case_result.passed, source=code_source))
        for grader in self.graders:
            source = AssessmentSource("LLM_JUDGE", grader.judge) if grader.judge else code_source
            if grade := case_result.grades.get(grader.name):
                value = grade.passed if grader.kind == "check" else grade.score
                assessments.append(Feedback(grader.name, value, source=source, rationale=sanitize_text(grade.reason)))
            elif error := case_result.grader_errors.get(grader.name):
                assessments.append(Feedback(grader.name, error=sanitize_text(error), source=source))
            elif case_result.model_error and grader.kind == "check":
                # Omitting a case with a model error would inflate the pass rate in MLflow's UI.
                assessments.append(Feedback(grader.name, False, source=code_source, rationale=MODEL_ERROR_RATIONALE))
        if case_result.case.expected is not None:
            expected = sanitize_text(to_text(case_result.case.expected))
            assessments.append(Expectation(keys.EXPECTED_RESPONSE_KEY, expected, code_source))
        for index, assessment in enumerate(assessments):
            assessment.assessment_id = f"a-{compute_digest([trace_id, index], 32)}"
            assessment.trace_id, assessment.run_id = trace_id, None if case_result.is_recheck else self.run_id
        return assessments


def build_trace_info(
    trace_id: str, experiment_id: str, root_span: SpanDict, response: ModelResponse | None, metadata: Mapping[str, str]
) -> TraceInfo:
    """The totals of `response` are trace metadata and not root span attributes, so no sum over spans doubles them."""
    start_ms, end_ms = (root_span[f"{key}_time_unix_nano"] // NANOSECONDS_PER_MILLISECOND for key in ("start", "end"))
    totals = {
        "mlflow.trace.tokenUsage": response and convert_usage(response.usage),
        "mlflow.trace.cost": response and response.cost_usd and {"total_cost": response.cost_usd},
    }
    encoded_totals = {key: encode_value(value) for key, value in totals.items() if value}
    return TraceInfo(
        trace_id,
        TraceLocation.from_experiment_id(experiment_id),
        request_time=start_ms,
        execution_duration=end_ms - start_ms,
        state=TraceState.OK if response else TraceState.ERROR,
        request_preview=root_span["attributes"]["mlflow.spanInputs"][:MAX_PREVIEW_LENGTH],
        trace_metadata={**metadata, "mlflow.trace_schema.version": "3", **encoded_totals},
    )


def _build_turn_spans(
    trace_id: str, root: SpanSpec, request: Request, turn: Trajectory | None, end_ms: int
) -> list[SpanDict]:
    """A single call without tool calls needs only the root span."""
    needs_step_spans = turn and not turn.spans and (not turn.is_single_call or turn.response.tool_calls)
    children = list(iter_step_specs(turn, request)) if turn and needs_step_spans else []
    return build_spans(trace_id, root, children, turn.spans if turn else (), end_ms)


def _format_preview(text: str | None) -> str:
    return sanitize_text(to_text(text)[:MAX_PREVIEW_LENGTH])
