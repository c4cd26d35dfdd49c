"""A loopback server that implements every supported hosted API, for tests that use the providers' real SDKs.

with FakeApi() as api:
    api.responder = lambda call: "billing" if "charged" in call.text else FakeApiError(400, "No")
    ...  # run code with api.environment set, then inspect api.calls
"""

from .limits import TokenBucket
from .server import FakeApi
from .types import ApiCall, FakeApiError, FakeResponse

__all__ = ["ApiCall", "FakeApi", "FakeApiError", "FakeResponse", "TokenBucket"]
