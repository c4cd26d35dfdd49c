"""Stand-ins: a target that follows its prompt's rules literally, and a proposer that learns rules from failures."""

import json
import re
from collections import Counter


def route_ticket(prompt, ticket):
    rules = re.findall(r"^- (\w+) -> (\w+)$", prompt, re.MULTILINE)
    return next((team for word, team in rules if word in ticket.lower()), "other")


def propose_instruction(prompt):
    instruction = re.search(r"<instruction>\n(.*)\n</instruction>", prompt, re.DOTALL)[1]
    failures = [json.loads(line) for line in prompt.splitlines() if line.startswith('{"inputs"')]
    keywords = Counter(
        (max(re.findall(r"\w+", failure["inputs"]["ticket"].lower()), key=len), failure["expected"])
        for failure in failures
    )
    rules = "".join(f"\n- {word} -> {team}" for (word, team), _ in keywords.most_common(3))
    diagnosis = "The prompt has no rule for the longest word of these tickets."
    return {"diagnosis": diagnosis, "instruction": instruction.replace("\n\nTicket:", f"{rules}\n\nTicket:")}
