"""Simulated optimisation tasks: a target and a proposer that any optimiser can call. Only the standard library is used.

A case has a topic. The target answers it well only if the prompt has that topic's rule, with new noise for each
distinct prompt. It gains nothing from few-shot examples. The proposer reads whatever text it is sent: it adds rules
for at most three of the topics that it is shown, sometimes wrong ones, and sometimes loses a rule.
"""

import re
from dataclasses import dataclass
from random import Random

CASE_PATTERN = re.compile(r"ticket (\d+) about topic (\d+)")
RULE_PATTERN = re.compile(r"Rule: topic (\d+) is (label|guess) \d+")
INSTRUCTION = "Classify the ticket."
MAX_TOPICS_PER_PROPOSAL = 3
RULE_LOSS_RATE = 0.15


@dataclass(frozen=True)
class SimulatedTask:
    topic_weights: tuple[float, ...]
    pass_rate_with_rule: float
    pass_rate_without_rule: float
    proposer_accuracy: float
    penalty_per_rule: float = 0.0

    def generate_cases(self, seed, count):
        random = Random(seed)
        topics = random.choices(range(len(self.topic_weights)), self.topic_weights, k=count)
        return [(f"ticket {random.getrandbits(40)} about topic {topic}", f"label {topic}") for topic in topics]

    def compute_pass_rate(self, rules, topic):
        rate = self.pass_rate_with_rule if rules.get(topic) == "label" else self.pass_rate_without_rule
        return rate - self.penalty_per_rule * len(rules)

    def compute_true_score(self, prompt):
        """The expected accuracy on fresh cases."""
        rules, weights = parse_rules(prompt), self.topic_weights
        return sum(weight * self.compute_pass_rate(rules, topic) for topic, weight in enumerate(weights)) / sum(weights)

    def answer_case(self, request_text, sample_index=0):
        topic = int(CASE_PATTERN.findall(request_text)[-1][1])
        pass_rate = self.compute_pass_rate(parse_rules(request_text), topic)
        return f"label {topic}" if Random(f"{sample_index} {request_text}").random() < pass_rate else "unknown"

    def propose_instruction(self, request_text, random):
        rules = parse_rules(request_text)
        shown_topics = dict.fromkeys(int(topic) for _, topic in CASE_PATTERN.findall(request_text))
        missing_topics = [topic for topic in shown_topics if rules.get(topic) != "label"]
        if rules and random.random() < RULE_LOSS_RATE:
            del rules[random.choice(list(rules))]
        for topic in missing_topics[:MAX_TOPICS_PER_PROPOSAL]:
            rules[topic] = "label" if random.random() < self.proposer_accuracy else "guess"
        lines = [f"Rule: topic {topic} is {kind} {topic}" for topic, kind in sorted(rules.items())]
        return "\n".join([INSTRUCTION, *lines, f"Wording {random.getrandbits(24)}."])


def parse_rules(text):
    return {int(topic): kind for topic, kind in RULE_PATTERN.findall(text)}


TASKS = {
    "uniform": SimulatedTask((1,) * 12, 0.95, 0.3, 0.7),
    "long-tail": SimulatedTask(tuple(1 / rank for rank in range(1, 31)), 0.95, 0.2, 0.7),
    "noisy": SimulatedTask((1,) * 8, 0.8, 0.4, 0.5, penalty_per_rule=0.004),
}
NULL_TASK = SimulatedTask((1,) * 12, 0.6, 0.6, 0.7)  # no prompt is better than another
