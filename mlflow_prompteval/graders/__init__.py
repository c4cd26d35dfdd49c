"""Grades trajectories. A `Check` implements one grader type, and a `Grader` is a check with the user's settings."""

from .build import build_grader_schema, build_graders
from .check import GraderContext
from .grader import Grader, validate_graders
from .grading import grade_trajectory
