"""Reads and writes prompt versions in MLflow's prompt registry."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.entities.model_registry import PromptVersion
from mlflow.exceptions import MlflowException

from mlflow_prompteval.config.prompts import JINJA_BLOCK_PATTERN, parse_prompt_mapping
from mlflow_prompteval.core import Prompt, Settings, UsageError

from .connection import paginate_search
from .storage_keys import PROMPT_EXPERIMENTS_TAG, PROMPT_RUNS_TAG

PROMPT_URI_PATTERN = re.compile(r"prompts:/([\w.-]+)[@/]([\w-]+)")
SETTING_NAMES = {field.name for field in fields(Settings)} - {"output_schema", "extra_body"} | {"template"}
MAX_TAG_LENGTH = 99_000  # The limit is 100,000, and MLflow adds the model's name and its own keys.
MAX_LINKED_RUNS = 100  # The ids are stored in one tag, which has a size limit.


@dataclass(frozen=True)
class PromptRegistry:
    client: MlflowClient

    def load_prompt(self, uri: str) -> Prompt:
        if not (match := PROMPT_URI_PATTERN.fullmatch(uri)):
            raise UsageError(f"{uri}: a registry prompt URI must be prompts:/NAME@ALIAS or prompts:/NAME/3.")
        if (version := self.get_version(match[1], match[2])) is None:
            raise UsageError(f"{uri}: MLflow's prompt registry has no such prompt, version or alias.")
        return convert_prompt_version(version)

    def get_version(self, name: str, version_or_alias: str) -> PromptVersion | None:
        """Query the registry on every call. `mlflow.genai.load_prompt` would cache an alias for a minute."""
        if version_or_alias == "latest":
            return next(self.iter_versions(name), None)
        try:
            return cast(PromptVersion | None, self.client.get_prompt_version(name, version_or_alias))
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                return None
            raise

    def iter_versions(self, name: str) -> Iterator[PromptVersion]:
        """Yield the prompt's versions, newest first."""
        if self.client.get_prompt(name) is not None:
            yield from paginate_search(partial(self.client.search_prompt_versions, name, max_results=200))

    def register_prompt(self, name: str, prompt: Prompt, model: str, experiment_id: str) -> int | None:
        """Return the number of the version with this text, settings and model, creating it if none exists.

        Return None if the registry cannot store `prompt`: it is empty, contains NUL, or its text or
        settings exceed MAX_TAG_LENGTH.
        """
        expected_prompt, messages = replace(prompt, model=model), prompt.to_chat_messages()
        if not prompt.text or not all(map(_fits_in_tag, (messages, prompt.settings.to_dict()))) or "\0" in prompt.text:
            return None
        registered_prompt = self.client.get_prompt(name) or self._create_prompt(name)
        experiment_ids = set(registered_prompt.tags.get(PROMPT_EXPERIMENTS_TAG, "").split(",")) - {""}
        if experiment_id not in experiment_ids:
            tag_value = ",".join(sorted({*experiment_ids, experiment_id}))
            self.client.set_prompt_tag(name, PROMPT_EXPERIMENTS_TAG, f",{tag_value},")
        for version in self.iter_versions(name):
            if _matches_prompt(version, expected_prompt):
                return int(version.version)
        settings = prompt.settings.to_dict()
        is_text = bool(prompt.variables) and Prompt.from_text(prompt.text).to_chat_messages() == messages
        new_version = self.client.create_prompt_version(
            name,
            template=prompt.text if is_text else messages,
            response_format=settings.pop("output_schema", None),
            model_config={
                "model_name": model,
                **settings,
                **({"template": prompt.template} if prompt.template else {}),
            },
        )
        return int(new_version.version)

    def link_run(self, name: str, version_number: int, run_id: str) -> None:
        version = self.client.get_prompt_version(name, version_number)
        linked_run_ids = version.tags.get(PROMPT_RUNS_TAG, "").split(",")
        run_ids = list(filter(None, dict.fromkeys([*linked_run_ids, run_id])))[-MAX_LINKED_RUNS:]
        self.client.set_prompt_version_tag(name, version_number, PROMPT_RUNS_TAG, ",".join(run_ids))

    def _create_prompt(self, name: str) -> Any:
        try:
            return self.client.create_prompt(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        if prompt := self.client.get_prompt(name):  # A job on another host created it first.
            return prompt
        raise UsageError(
            f"MLflow has a registered model named '{name}', and a prompt cannot have the same name. "
            "Change the eval's `name`. No model request was sent."
        )


def _fits_in_tag(value: object) -> bool:
    return len(json.dumps(value, default=str)) <= MAX_TAG_LENGTH


def convert_prompt_version(version: PromptVersion) -> Prompt:
    config: dict[str, Any] = version.model_config or {}
    template = version.template
    model = config.get("model_name")
    if model and config.get("provider") == "openai":
        model = f"openai:{model}"
    prompt_fields = {
        "messages": Prompt.from_text(template).to_chat_messages() if isinstance(template, str) else template,
        "model": model,
        "output_schema": version.response_format,
    }
    if JINJA_BLOCK_PATTERN.search(str(template)):  # MLflow renders such a template as Jinja2, whoever registered it
        messages = [{"role": "user", "content": template}] if isinstance(template, str) else template
        prompt_fields |= {"messages": messages, "template": "jinja2"}
    return parse_prompt_mapping(
        prompt_fields | _convert_model_config(config), f"prompts:/{version.name}/{version.version}"
    )


def _convert_model_config(config: dict[str, Any]) -> dict[str, Any]:
    """Parameters that have no setting of their own, such as MLflow's `top_k`, become `extra_body`."""
    parameters = {name: value for name, value in config.items() if value is not None}
    parameters |= parameters.pop("extra_params", {})
    settings = {name: parameters.pop(name) for name in SETTING_NAMES & parameters.keys()}
    extra_body = parameters.pop("extra_body", {})
    other_parameters = {name: value for name, value in parameters.items() if name not in ("provider", "model_name")}
    return settings | {"extra_body": other_parameters | extra_body}


def _matches_prompt(version: PromptVersion, expected_prompt: Prompt) -> bool:
    try:
        stored_prompt = convert_prompt_version(version)
    except UsageError:  # Other tools may register versions in an unsupported format.
        return False
    return (stored_prompt.digest, stored_prompt.model) == (expected_prompt.digest, expected_prompt.model)
