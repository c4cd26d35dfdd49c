import asyncio
import re
from pathlib import Path

from mlflow_prompteval.core import Case, Message, ModelResponse, Request, SampleId, Trajectory
from mlflow_prompteval.graders import GraderContext, build_graders
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.tracking.scorers import select_grader_class


def make_grader(spec, **options):
    return build_graders([spec], adapt=select_grader_class, **options)[0]


def grade_output(spec, output, expected=None, *, prefill="", baseline=None, variables=(), **columns):
    """Apply one grader to `output`, which is a string, a ModelResponse or a Trajectory."""
    messages = (Message("user", "?"), *([Message("assistant", prefill)] if prefill else []))
    response = ModelResponse(output) if isinstance(output, str) else output
    trajectory = Trajectory.from_response(response) if isinstance(response, ModelResponse) else response
    case, baseline_response = Case(columns, expected, "c1"), None if baseline is None else ModelResponse(baseline)

    async def run_grader():
        async with ModelPool(Path()) as models:
            context = GraderContext(
                case, trajectory, Request(messages), SampleId(), baseline_response, models.get_model, variables
            )
            return await make_grader(spec).grade(context)

    return asyncio.run(run_grader())


def extract_section(text, tag):
    """Return the content of one tagged section of a judge request."""
    return re.search(rf'<{tag} (id="\w+")>\n(.*?)\n</{tag} \1>', text, re.DOTALL)[2]
