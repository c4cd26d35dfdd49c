"""A `FakeApi` responder for case generation requests."""

import itertools
import re


class FakeCaseGenerator:
    """Fills every schema field with a unique value. `edit_case(case, goal)` may mutate or replace each case."""

    def __init__(self, edit_case=lambda case, goal: None):
        self.edit_case = edit_case
        self._counter = itertools.count(1)

    def __call__(self, call):
        if "themes" in call.schema["properties"]:
            return {"themes": [f"theme {number}" for number in range(100)]}
        cases = []
        for goal in parse_goals(call):
            case = self._generate_value(call.schema["properties"]["cases"]["items"], call.schema["$defs"])
            cases.append(self.edit_case(case, goal) or case)
        return {"cases": cases}

    def _generate_value(self, schema, definitions):
        if "$ref" in schema:
            return self._generate_value(definitions[schema["$ref"].rpartition("/")[2]], definitions)
        number = next(self._counter)
        if choices := list(filter(None, schema.get("enum", ()))):
            return choices[number % len(choices)]
        if schema["type"] == "object":
            return {
                name: self._generate_value(subschema, definitions) for name, subschema in schema["properties"].items()
            }
        return {"string": f"Matter {number} of the day", "array": [], "boolean": True}.get(schema["type"], number)


def parse_goals(call):
    return re.split(r"(?m)^\d+\. ", call.text.partition("in this order.")[2])[1:]
