from pathlib import Path

from mlflow_prompteval.core import Case, Prompt
from mlflow_prompteval.targets import TargetCall, TargetPool
from tests.models.helpers import run_with_models

CASE = Case({"ticket": "Help"}, expected="secret", annotations={"old": "billing", "blank": ""})
PROMPT = Prompt.from_text("Classify: {{ ticket }}")
CALL = TargetCall(CASE, PROMPT, PROMPT.render_request(CASE))


def run_with_targets(callback, **options):
    return run_with_models(lambda models: callback(TargetPool(Path.cwd(), models)), **options)


def run_target(spec, call=CALL):
    return run_with_targets(lambda targets: targets.get_target(spec).run_case(call))
