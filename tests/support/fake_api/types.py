"""The request that a responder receives, and the response or error that it returns."""

from dataclasses import dataclass, field


@dataclass
class ApiCall:
    body: dict
    model: str
    api: str = "messages"  # or batch, vertex, bedrock, responses, chat
    headers: dict = field(default_factory=dict)

    @property
    def messages(self):
        messages = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages

    @property
    def system(self):
        messages = [message["content"] for message in self.messages if message.get("role") == "system"]
        return extract_text(self.body.get("system") or self.body.get("instructions") or (messages and messages[0]))

    @property
    def text(self):
        """The last user message that has text."""
        texts = [extract_text(message["content"]) for message in self.messages if message.get("role") == "user"]
        return next(filter(None, reversed(texts)), "")

    @property
    def tool_results(self):
        """The text of each tool result so far."""
        items = [*(message, *list_blocks(message)) for message in self.messages]
        return [
            extract_text(item.get("output") or item.get("content"))
            for item in items
            if item.get("role") == "tool" or item.get("type") in ("tool_result", "function_call_output")
        ]

    @property
    def prefill(self):
        last = self.messages[-1]
        return extract_text(last.get("content")) if last.get("role") == "assistant" else ""

    @property
    def schema(self):
        """The JSON Schema that the response must follow, if any."""
        output_format = (self.body.get("output_config") or self.body.get("text") or {}).get("format")
        return (output_format or self.body.get("response_format", {}).get("json_schema") or {}).get("schema")


@dataclass
class FakeResponse:
    text: str = ""
    stop_reason: str | None = None  # a Messages API value, translated for the other APIs
    tool_calls: list = ()  # (name, arguments) pairs, or ToolCall objects
    delay: float = 0
    reasoning: str = ""


@dataclass(eq=False)
class FakeApiError(Exception):
    status: int
    message: str = "Scripted error"
    code: str | None = None
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        error_types = {
            400: "invalid_request_error",
            401: "authentication_error",
            402: "billing_error",
            403: "permission_error",
            404: "not_found_error",
            413: "request_too_large",
            429: "rate_limit_error",
            529: "overloaded_error",
        }
        error = {"type": error_types.get(self.status, "api_error"), "message": self.message}
        if self.code:  # Anthropic's location, then OpenAI's
            error |= {"details": {"error_code": self.code}, "code": self.code}
        return {"type": "error", "error": error}


def list_blocks(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def extract_text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def estimate_tokens(text):
    return (len(text) + 3) // 4
