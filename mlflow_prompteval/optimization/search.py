"""A greedy search: in each round, challengers are derived from the incumbent's failures and race against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from random import Random
from statistics import fmean

from mlflow_prompteval.core import Case, CaseResult, ModelCallError, Prompt, ServiceError

from .candidates import Candidate
from .examples import select_examples
from .proposer import Proposer
from .race import BLOCK_SIZE, RaceEntry, run_race
from .scoreboard import Scoreboard

REWRITES_PER_RACE = 3
MIN_FAILURES_PER_PROPOSAL = 5
MAX_FAILURES_PER_PROPOSAL = 8
MAX_RACE_LENGTH = 48
MAX_STALLED_ROUNDS = 6
MAX_ROUNDS = 50
UNSEEN_CASE_SCORE = 0.99  # sorts after every failure, and before the passes


@dataclass(frozen=True)
class SearchRecord:
    """A candidate that raced. Its score is optimistic if it won, since the same cases selected it."""

    prompt: Prompt
    change: str
    call_count: int
    selection_score: float
    case_count: int
    is_accepted: bool


@dataclass
class Search:
    """It is given no test case. Its path depends only on `random` and on the responses."""

    scoreboard: Scoreboard
    proposer: Proposer
    feedback_cases: Sequence[Case]
    selection_cases: Sequence[Case]
    random: Random
    is_valid_prompt: Callable[[Prompt], bool]
    on_record: Callable[[SearchRecord], None] = lambda record: None
    records: list[SearchRecord] = field(default_factory=list)
    rejected_count: int = 0  # invalid candidates, which cost no target call
    _proposal_count: int = 0
    _seen_digests: set[str] = field(default_factory=set)
    _latest_scores: dict[str, float] = field(default_factory=dict)  # of feedback cases, under any candidate
    _example_attempts: list[bool] = field(default_factory=list)  # whether each round with new examples won by them

    async def find_finalist(self, start: Prompt) -> Prompt:
        incumbent, stalled_rounds = Candidate(start), 0
        self._seen_digests.add(start.digest)
        for _ in range(MAX_ROUNDS):
            if not self.scoreboard.allowance.can_afford(MAX_RACE_LENGTH // 2 + BLOCK_SIZE):
                break
            refined = await self._refine_instruction(incumbent)
            if refined is incumbent and all(score == 1 for score in self._latest_scores.values()):
                break  # No failure is left to learn from.
            challengers = [] if refined is incumbent else [refined]
            # Examples are tried first, and again when instructions stall, until they have lost twice.
            if self._example_attempts.count(False) < 2 and (stalled_rounds or self._example_attempts[-1:] != [False]):
                challengers += self._propose_examples(incumbent)
            winner = await self._race_challengers(incumbent, challengers)
            if any(challenger.examples != incumbent.examples for challenger in challengers):
                self._example_attempts.append(winner is not None and winner.examples != incumbent.examples)
            incumbent, stalled_rounds = (winner, 0) if winner else (incumbent, stalled_rounds + 1)
            if stalled_rounds == MAX_STALLED_ROUNDS:
                break
        return incumbent.prompt

    async def _collect_failures(self, candidate: Candidate) -> list[CaseResult]:
        """Run feedback cases until enough fail: first those that failed before, then new ones, then the rest."""
        cases = self._shuffle_cases(self.feedback_cases)
        cases.sort(key=lambda case: self._latest_scores.get(case.id, UNSEEN_CASE_SCORE))
        failures: list[CaseResult] = []
        for block in batched(cases, BLOCK_SIZE, strict=False):
            if len(failures) >= MIN_FAILURES_PER_PROPOSAL:
                break
            if not await self.scoreboard.evaluate_candidates([candidate], block):
                break
            scores = {
                case.id: score for case in block if (score := self.scoreboard.get_score(candidate, case)) is not None
            }
            self._latest_scores |= scores
            failures += [self.scoreboard.get_results(candidate)[key] for key, score in scores.items() if score < 1]
        return failures[:MAX_FAILURES_PER_PROPOSAL]

    async def _refine_instruction(self, candidate: Candidate) -> Candidate:
        """Rewrite several times before a race: one rewrite's gain is usually too small to tell from noise."""
        for step in range(REWRITES_PER_RACE):
            if step and not self.scoreboard.allowance.can_afford(MAX_RACE_LENGTH + 2 * BLOCK_SIZE):
                break
            if not (failures := await self._collect_failures(candidate)):
                break
            cases = [failure.case for failure in failures]
            proposal = await self._request_proposal(candidate, failures)
            if (
                proposal
                and self._admit_candidate(proposal)
                and await self.scoreboard.evaluate_candidates([proposal], cases)
                and self._compute_mean_score(proposal, cases) > self._compute_mean_score(candidate, cases)
            ):
                candidate = proposal
        return candidate

    async def _request_proposal(self, parent: Candidate, failures: Sequence[CaseResult]) -> Candidate | None:
        """Return None if the allowance ran out. The proposer's second failure in a row stops the search."""
        for _ in range(2):
            self._proposal_count += 1
            try:
                return await self.proposer.propose_candidate(parent, failures, self._proposal_count)
            except ModelCallError as error:
                message = f"The proposer {self.proposer.model.name} failed: {error}"
            if self.scoreboard.allowance.is_exhausted:
                return None
        raise ServiceError(message)

    def _propose_examples(self, incumbent: Candidate) -> list[Candidate]:
        cases, results = self._shuffle_cases(self.feedback_cases), self.scoreboard.get_results(incumbent)
        examples = select_examples(incumbent.base, cases, results, 1 + sum(self._example_attempts))
        candidate = replace(incumbent, examples=examples, change=f"{len(examples)} few-shot examples")
        return [candidate] if examples and self._admit_candidate(candidate) else []

    def _admit_candidate(self, candidate: Candidate) -> bool:
        is_new = candidate.prompt.digest not in self._seen_digests
        self._seen_digests.add(candidate.prompt.digest)
        is_valid = bool(candidate.instruction) and self.is_valid_prompt(candidate.prompt)
        self.rejected_count += not is_valid
        return is_new and is_valid

    async def _race_challengers(self, incumbent: Candidate, challengers: Sequence[Candidate]) -> Candidate | None:
        # The cases that the incumbent has run come first, since they cost half as much.
        cases = self._shuffle_cases(self.selection_cases)
        cases.sort(key=lambda case: case.id not in self.scoreboard.get_results(incumbent))
        entries = [RaceEntry(challenger) for challenger in challengers]
        winner = await run_race(self.scoreboard, incumbent, entries, cases[:MAX_RACE_LENGTH])
        raced_entries = [entry for entry in entries if entry.changes]
        if raced_entries and not self.records:
            self._record_candidate(incumbent, is_accepted=True, call_count=0)
        for entry in raced_entries:
            self._record_candidate(entry.candidate, entry is winner, self.scoreboard.allowance.meter.used_count)
        return winner.candidate if winner else None

    def _record_candidate(self, candidate: Candidate, is_accepted: bool, call_count: int) -> None:
        cases = [case for case in self.selection_cases if case.id in self.scoreboard.get_results(candidate)]
        score = self._compute_mean_score(candidate, cases)
        self.records.append(
            SearchRecord(candidate.prompt, candidate.change, call_count, score, len(cases), is_accepted)
        )
        self.on_record(self.records[-1])

    def _compute_mean_score(self, candidate: Candidate, cases: Sequence[Case]) -> float:
        return fmean(self.scoreboard.get_score(candidate, case) or 0.0 for case in cases)

    def _shuffle_cases(self, cases: Sequence[Case]) -> list[Case]:
        return self.random.sample(cases, len(cases))
