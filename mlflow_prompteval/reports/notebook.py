"""Renders a short HTML fragment without scripts for notebooks. Importing this module registers the renderers."""

from mlflow_prompteval.comparison import Comparison
from mlflow_prompteval.core import Result
from mlflow_prompteval.core.notebook import render_notebook_html

from .analysis import CandidateAnalysis
from .builder import build_section
from .document import ReportDocument
from .templating import render_template


def render_html_fragment(document: ReportDocument) -> str:
    return render_template("notebook.html", document=document)


@render_notebook_html.register
def _render_result(result: Result) -> str:
    return render_html_fragment(ReportDocument([build_section(CandidateAnalysis(result))]))


@render_notebook_html.register
def _render_comparison(comparison: Comparison) -> str:
    analysis = CandidateAnalysis(comparison.candidate_result, comparison.gate, comparison)
    return render_html_fragment(ReportDocument([build_section(analysis)]))
