import asyncio
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pytest
import yaml
from mlflow.entities import AssessmentSource

from mlflow_prompteval.workflows.project import Project
from mlflow_prompteval.workflows.trace_import import import_traces


class TracedApp:
    """An app that logs real traces to the experiment `prod`, and an eval that imports them."""

    human_source = AssessmentSource("HUMAN", "reviewer")

    def __init__(self):
        self.experiment_id = mlflow.set_experiment("prod").experiment_id

    @property
    def last_trace_id(self):
        return mlflow.get_last_active_trace_id()

    def log_trace(self, ticket=None, *, answer="billing", error=False, tags=None, **inputs):
        with mlflow.start_span("handle") as span:
            span.set_inputs(inputs or {"ticket": ticket})
            span.set_outputs(answer)
            mlflow.update_current_trace(tags=tags)
            if error:
                span.set_status("ERROR")
        return span.trace_id

    def log_feedback(self, trace_id, name, value, **options):
        return mlflow.log_feedback(
            trace_id=trace_id, name=name, value=value, **{"source": self.human_source, **options}
        )

    def log_expectation(self, trace_id, value, name="expected_response", **options):
        return mlflow.log_expectation(trace_id=trace_id, name=name, value=value, **options)

    @contextmanager
    def enable_autolog(self, flavor):
        flavor.autolog()
        try:
            yield
        finally:
            flavor.autolog(disable=True)

    def create_project(self, prompt="Classify: {{ ticket }}", dataset="cases.jsonl", prompt_version=None, **traces):
        prompt_path = Path("prompt.md" if isinstance(prompt, str) else "prompt.yaml")
        prompt_path.write_text(prompt if isinstance(prompt, str) else yaml.safe_dump(prompt))
        traces = {"experiment": "prod", "redact": "patterns", "prompt": prompt_version, **traces}
        generation = {"strategy": "from-traces", "traces": traces}
        config = {"name": "tickets", "prompt": prompt_path.name, "dataset": dataset, "generation": generation}
        Path("eval.yaml").write_text(yaml.safe_dump(config))
        return Project.from_config("eval.yaml")

    def import_traces(self, *, count=None, dry_run=False, **settings):
        self._project = self.create_project(**settings)
        return asyncio.run(import_traces(self._project, count, dry_run))

    def load_cases(self):
        """Load the dataset as a run does, keyed by trace id."""
        dataset = self._project.load_dataset(self._project.load_prompts())
        return {case.annotations.get("trace_id"): case for case in dataset.cases}

    def import_inputs(self, **settings):
        self.import_traces(**settings)
        return {trace_id: case.inputs for trace_id, case in self.load_cases().items()}


@pytest.fixture
def app(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    # `set_experiment` writes both of these globals, which would leak into later tests.
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    mlflow.tracing.reset()
    yield TracedApp()
    mlflow.tracing.reset()
