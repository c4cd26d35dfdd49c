"""The small frozen types that every other layer passes around. Nothing here does I/O."""

from .case import Attachment, Case, Dataset
from .concurrency import cancel_tasks, gather_or_cancel
from .credentials import mask_credentials, mask_uri_credentials
from .errors import GraderError, ModelCallError, PromptEvalError, ServiceError, UsageError
from .grade import Grade, GraderInfo
from .prompt import Prompt
from .request import ContentPart, Message, Request, Settings
from .response import ModelResponse, ToolCall, Usage, sum_costs
from .result import CaseResult, CaseStatus, Result, SampleId
from .target_name import TargetKind, parse_target_name
from .text import (
    compute_digest,
    format_plural,
    format_suggestion,
    is_blank,
    normalize_column_name,
    normalize_values,
    quote_argument,
    to_text,
)
from .trajectory import Document, Retrieval, Step, ToolExchange, ToolResult, Trajectory, TrajectoryLimit, Turn
