"""Reading and writing cases: tables in many formats, and case directories."""

from .loading import load_dataset
from .writing import amend_case, append_cases, export_cases, fill_expected
