"""Replaces personal data and secrets in a case with placeholders such as `<EMAIL_1>`."""

from .names import redact_names
from .patterns import redact_patterns
