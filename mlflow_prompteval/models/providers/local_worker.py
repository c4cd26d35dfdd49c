"""Runs one model with mistralrs: one JSON request per line of stdin, one JSON response per line of stdout."""

import json
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

lazy from huggingface_hub import errors, snapshot_download
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment
lazy from mistralrs import ChatCompletionRequest, CompletionRequest, ModelDType, Runner, ToolChoice, Which

MODEL_FILE_PATTERNS = ["*.json", "*.safetensors", "*.jinja", "*.txt", "tokenizer.model"]


class UnsupportedSettingError(Exception):
    """The model cannot take a setting, so every request with it would fail."""


def serve_model(source: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows, Ctrl-C reaches every process of the console
    output = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keeps the libraries' output out of the protocol stream
    os.environ.setdefault("RUST_LOG", "off")  # the libraries read these variables on their lazy import
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        directory = Path(source) if Path(source).is_absolute() else download_model(source)
        runner = load_model(directory)
    except Exception as error:
        print(json.dumps({"error": str(error), "is_retryable": isinstance(error, ConnectionError)}), file=output)
        return
    print("{}", file=output)
    for request_number, line in enumerate(sys.stdin, 1):
        try:
            payload = generate_response(runner, directory, json.loads(line))
        except Exception as error:
            payload = {"error": str(error), "is_usage_error": isinstance(error, UnsupportedSettingError)}
        print(json.dumps({"request_number": request_number, **payload}), file=output)


def download_model(repository: str) -> Path:
    with suppress(errors.LocalEntryNotFoundError):
        directory = Path(snapshot_download(repository, local_files_only=True, allow_patterns=MODEL_FILE_PATTERNS))
        if has_weights(directory):  # false after an interrupted download
            return directory
    try:
        return Path(snapshot_download(repository, allow_patterns=MODEL_FILE_PATTERNS))
    except errors.RepositoryNotFoundError:
        raise LookupError("no such directory or Hugging Face repository. A gated one needs HF_TOKEN.") from None
    except OSError as error:
        raise ConnectionError(f"the download failed: {error}") from None


def has_weights(directory: Path) -> bool:
    index = directory / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all((directory / name).exists() for name in {"config.json", "tokenizer.json", *weights})


def load_model(directory: Path) -> Any:
    if not has_weights(directory):
        raise LookupError(f"{directory} needs config.json, tokenizer.json and weights as model.safetensors.")
    model_spec: Any = Which.Plain(model_id=str(directory), dtype=ModelDType.F32)  # most CPUs are slower at 16 bits
    return Runner(model_spec, token_source="none")


def generate_response(runner: Any, directory: Path, body: dict[str, Any]) -> dict[str, Any]:
    options = {"model": "default", **body.pop("sampling")}
    if body["tool_schemas"] and "tools" not in read_template(directory):
        raise UnsupportedSettingError("its chat template ignores `tools`. Remove them, or choose another model.")
    body["tool_choice"] = {"auto": ToolChoice.Auto, "none": ToolChoice.NoTools}.get(body["tool_choice"])
    body["messages"] = [inline_tool_calls(message, directory) for message in body["messages"]]
    *history, last_message = body["messages"]
    if last_message["role"] == "assistant":  # a chat request would close the prefill and start a new message
        prompt = apply_template(directory, history) + last_message["content"].rstrip()
        limits = {name: body[name] for name in ("max_tokens", "stop_seqs", "grammar", "grammar_type")}
        response = runner.send_completion_request(CompletionRequest(prompt, **options, **limits))
        message = {"content": response.choices[0].text}
    else:
        response = runner.send_chat_completion_request(ChatCompletionRequest(**options, **body))
        output = response.choices[0].message
        tool_calls = [
            {"id": call.id, "function": {"name": call.function.name, "arguments": call.function.arguments}}
            for call in output.tool_calls or ()
        ]
        message = {"content": output.content, "reasoning_content": output.reasoning_content, "tool_calls": tool_calls}
    usage = {"prompt_tokens": response.usage.prompt_tokens, "completion_tokens": response.usage.completion_tokens}
    return {"choices": [{"message": message, "finish_reason": response.choices[0].finish_reason}], "usage": usage}


def inline_tool_calls(message: dict[str, Any], directory: Path) -> dict[str, str]:
    """Write a message's calls and reasoning as the model did, since mistralrs reads only `role` and `content`."""
    parts = [message.get("content", "")]
    for call in message.get("tool_calls", ()):
        function = {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}
        text = json.dumps(function, ensure_ascii=False)
        parts.append(f"<tool_call>\n{text}\n</tool_call>" if "<tool_call>" in read_template(directory) else text)
    if (reasoning := message.get("reasoning_content")) and "</think>" in read_template(directory):
        parts.insert(0, f"<think>\n{reasoning}\n</think>\n")
    return {"role": message["role"], "content": "\n".join(filter(None, parts))}


@cache
def read_template(directory: Path) -> str:
    if (template_path := directory / "chat_template.jinja").exists():
        return template_path.read_text()
    return str(json.loads((directory / "tokenizer_config.json").read_bytes()).get("chat_template", ""))


def apply_template(directory: Path, messages: list[dict[str, str]]) -> str:
    config = json.loads((directory / "tokenizer_config.json").read_bytes())
    tokens = {name: value for name, value in config.items() if name.endswith("_token") and isinstance(value, str)}
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(read_template(directory))
    return template.render(messages=messages, add_generation_prompt=True, **tokens)


if __name__ == "__main__":
    serve_model(sys.argv[1])
