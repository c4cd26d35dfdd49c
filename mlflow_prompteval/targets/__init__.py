"""Case in, trajectory out."""

from .function import accepts_render, get_code_digest, render_partially
from .function.worker import Checkout, TargetLoadError
from .interaction import InteractiveTarget, get_target_settings
from .pool import TargetPool, TargetSpec
from .prompt import PromptTarget
from .target import Target, TargetCall
