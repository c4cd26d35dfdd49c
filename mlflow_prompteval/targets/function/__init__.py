"""Targets that run the user's own code, in this process or in a worker process."""

from .target import FunctionTarget, accepts_render, get_code_digest, render_partially
