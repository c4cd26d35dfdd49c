"""Applies users' regular expressions: one pickled request from stdin, one pickled result to stdout.

`re` holds the GIL and has no timeout, so only a process can be stopped in the middle of a match. This file runs as a
script and imports nothing from the package, which keeps its startup short.
"""

import faulthandler
import json
import pickle
import re
import sys
from functools import lru_cache
from typing import Any

lazy from jsonschema import validators
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable


def has_match(pattern: str, text: str) -> bool:
    return re.search(pattern, text) is not None


def extract_last_match(pattern: str, text: str) -> str | None:
    if not (matches := list(re.finditer(pattern, text))):
        return None
    # A pattern such as `(.*)` also matches the empty string after its last real match.
    last_match = next((match for match in reversed(matches) if match[0]), matches[-1])
    return next((group for group in last_match.groups() or [last_match[0]] if group is not None), "")


@lru_cache(maxsize=256)
def build_validator(schema_text: str) -> Any:
    schema = json.loads(schema_text)
    validator_class = validators.validator_for(schema, validators.Draft202012Validator)
    validator_class.check_schema(schema)
    # The registry is empty because the default one downloads the target of any $ref.
    return validator_class(schema, registry=Registry(), format_checker=validator_class.FORMAT_CHECKER)


def find_schema_violation(schema_text: str, document: Any) -> str | None:
    """Describe the first violation. Raise LookupError for a `$ref` that cannot be resolved."""
    try:
        violation = next(build_validator(schema_text).iter_errors(document), None)
    except Unresolvable as error:
        raise LookupError(f"The schema's $ref {error.ref} is not inside the schema.") from None
    return violation and f"Does not fit the schema at {violation.json_path:.100}: {violation.message[-200:]}"


def serve_requests() -> None:
    while True:
        function_name, pattern, value, timeout_seconds = pickle.load(sys.stdin.buffer)
        if function_name == find_schema_violation.__name__:
            build_validator(pattern)  # Importing jsonschema does not count towards the timeout.
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)  # a watchdog thread that needs no GIL or signal
        try:
            result = globals()[function_name](pattern, value)
        except Exception as error:
            result = error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests()
