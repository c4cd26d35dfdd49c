"""Config validation, with errors that name the file, the key path and the correction."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .credentials import mask_credentials, mask_uri_credentials
from .errors import UsageError
from .text import format_suggestion


class ConfigSection(BaseModel):
    """A mapping that a user writes. An unknown key is an error, and a key with a null value is ignored."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known_keys and key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {format_suggestion(str(key), known_keys)}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def parse_mapping(cls, data: object, source: str) -> Self:
        """Validate `data`. A `UsageError` names `source` and the key path of each error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            messages = (_format_validation_error(details, source) for details in error.errors())
            raise UsageError("\n".join(messages)) from None


def _format_validation_error(error: Mapping[str, Any], source: str) -> str:
    key_path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"]).lstrip(".")
    value = mask_credentials(mask_uri_credentials(repr(error["input"])[:2000]))[:60]
    match error["type"]:
        case "value_error":
            problem = str(error["ctx"]["error"])
        case "missing":
            problem = "is required. Add it."
        case "model_type" if error["input"] is None:
            problem = "is empty. Add its keys."
        case "model_type":
            problem = f"should be a mapping of keys to values, not {value}."
        case _:
            problem = f"{error['msg'].removeprefix('Input ')}, not {value}."
    return ": ".join(filter(None, [source, key_path, problem]))
