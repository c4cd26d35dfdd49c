"""Request in, response out. Targets, judges and generators share the response cache, rate limits and budget."""

from .cache import get_cache_directory
from .functions import call_function, load_function
from .meter import RequestMeter
from .model import Model, ResponseValidator
from .plan import ModelPlan, Plan
from .pool import ModelPool
from .sdk_arguments import build_sdk_arguments
from .structured import generate_structured_response
from .threads import run_in_thread
