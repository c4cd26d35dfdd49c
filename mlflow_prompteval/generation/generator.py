"""Requests the planned cases from a model, and retries each slot until it has a valid case."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched, count, cycle, groupby
from random import Random
from typing import Any

from mlflow_prompteval.core import Case, Dataset, Message, ModelCallError, Request, Settings, gather_or_cancel
from mlflow_prompteval.models import Model, generate_structured_response

from .coverage import parse_case_number
from .draft_validator import DraftValidator
from .eval_spec import EvalSpec
from .fieldwise import FieldwiseGenerator, can_generate_fieldwise
from .plan import CaseSlot
from .prompts import build_cases_prompt, build_system_prompt, build_themes_prompt, format_rejection
from .response_schema import CaseDraft, ClosedSchemaModel, ResponseSchema

CHUNK_SIZE = 10
MAX_ATTEMPTS = 3
MAX_THEME_COUNT = 100
MAX_TOKENS = 16_000
LOCAL_MAX_TOKENS_PER_CASE = 500  # without a limit, one response from a small model can take 30 minutes of CPU
type SaveDrafts = Callable[[list[CaseDraft]], Awaitable[None]]


class Themes(ClosedSchemaModel):
    themes: list[str]


@dataclass(frozen=True)
class Chunk:
    """Slots that are requested together."""

    schema: ResponseSchema
    slots: Sequence[CaseSlot]
    themes: list[str]
    rejections: list[str] = field(default_factory=list)  # included in the next request
    attempt_counts: Counter[int] = field(default_factory=Counter)  # by slot number


class CaseGenerator:
    """`dataset` is the dataset from before the build. `resumed_cases` were saved before an interruption."""

    def __init__(
        self, eval_spec: EvalSpec, dataset: Dataset, resumed_cases: Sequence[Case], model: Model, nonce: str
    ) -> None:
        self._eval_spec, self._dataset, self._model, self._nonce = eval_spec, dataset, model, nonce
        self._system_prompt = build_system_prompt(eval_spec, dataset.cases)
        schema_examples = [Case(row) for row in eval_spec.json_schema.get("examples", ()) if isinstance(row, dict)]
        self._validator = DraftValidator(eval_spec, (*schema_examples, *dataset.cases, *resumed_cases))
        self._filled_slot_numbers = set(map(parse_case_number, resumed_cases))
        self._fieldwise_generator = FieldwiseGenerator(model, eval_spec, (*schema_examples, *dataset.cases))
        self._fieldwise_lock = asyncio.Lock()  # so that each case is saved before the next one starts
        self.rejection_counts: Counter[str] = Counter()  # by reason

    async def generate_cases(self, slots: Iterable[CaseSlot], save_drafts: SaveDrafts) -> None:
        """Call `save_drafts` with the accepted drafts of each response as it arrives."""
        groups = groupby(slots, lambda slot: slot.seed)
        await gather_or_cancel(self._generate_group(list(group), save_drafts) for _, group in groups)

    async def simulate_requests(self, slots: Iterable[CaseSlot]) -> None:
        """Issue the requests of a build with no rejections, for a dry run to count."""
        for _, group in groupby(slots, lambda slot: slot.seed):
            for chunk in await self._prepare_chunks(list(group)):
                with suppress(ModelCallError):
                    await self._request_cases(chunk, chunk.slots, attempt=0)

    async def _generate_group(self, slots: list[CaseSlot], save_drafts: SaveDrafts) -> None:
        await gather_or_cancel(
            [self._generate_chunk(chunk, save_drafts) for chunk in await self._prepare_chunks(slots)]
        )

    async def _prepare_chunks(self, slots: list[CaseSlot]) -> list[Chunk]:
        """Chunks are generated concurrently, so each gets a different theme to avoid duplicates."""
        schema, themes = ResponseSchema(self._eval_spec, self._dataset, slots[0].seed), []
        if can_generate_fieldwise(self._model, self._eval_spec, schema):
            with suppress(ModelCallError):
                themes = await self._fieldwise_generator.generate_subjects(slots[0])
            return [Chunk(schema, [slot], themes or [""]) for slot in self._get_unfilled_slots(slots)]
        batches = list(batched(slots, CHUNK_SIZE, strict=False))
        if len(batches) > 1 and not slots[0].failure:
            prompt = build_themes_prompt(slots[0], min(len(batches), MAX_THEME_COUNT), self._nonce)
            with suppress(ModelCallError):
                themes = (await self._send_request(prompt, CHUNK_SIZE, Themes)).themes
        themed_batches = zip(batches, cycle(dict.fromkeys(themes) or [""]), strict=False)
        return [Chunk(schema, batch, [theme]) for batch, theme in themed_batches if self._get_unfilled_slots(batch)]

    async def _generate_chunk(self, chunk: Chunk, save_drafts: SaveDrafts) -> None:
        slots, batch_size, single_slot_error_count = chunk.slots, len(chunk.slots), 0
        for attempt in count():
            try:
                instances = await self._request_cases(chunk, slots, attempt)
            except ModelCallError as error:
                self.rejection_counts[str(error)] += len(slots)
                # The response may have been too long, so halve the batch before counting an attempt against a slot.
                if len(slots) == 1:
                    chunk.attempt_counts[slots[0].number] += 1
                    single_slot_error_count += 1
                batch_size = max(1, len(slots) // 2)
            else:
                chunk.attempt_counts.update(slot.number for slot in slots[: len(instances) or None])
                single_slot_error_count = 0
                drafts = [self._accept_draft(chunk, *pair) for pair in zip(slots, instances, strict=False)]
                await save_drafts([draft for draft in drafts if draft])
            # Fewest attempts first, so that a slot that the model refuses does not block the others.
            unfilled = sorted(self._get_unfilled_slots(chunk.slots), key=lambda slot: chunk.attempt_counts[slot.number])
            slots = [slot for slot in unfilled if chunk.attempt_counts[slot.number] < MAX_ATTEMPTS][:batch_size]
            if not slots or single_slot_error_count == MAX_ATTEMPTS:
                return

    def _accept_draft(self, chunk: Chunk, slot: CaseSlot, instance: Any) -> CaseDraft | None:
        """Fill `slot` and return its draft, or record why `instance` is rejected and return None."""
        if slot.number in self._filled_slot_numbers:
            return None
        if instance is None:
            self.rejection_counts["it does not match the response schema"] += 1
            return None
        draft = chunk.schema.build_draft(instance, slot)
        require_branch = chunk.attempt_counts[slot.number] < MAX_ATTEMPTS
        if reason := self._validator.get_rejection_reason(chunk.schema, draft, slot, require_branch):
            self.rejection_counts[reason] += 1
            chunk.rejections.append(format_rejection(draft.case, reason))
            return None
        self._filled_slot_numbers.add(slot.number)
        return draft

    async def _request_cases(self, chunk: Chunk, slots: Sequence[CaseSlot], attempt: int) -> list[Any]:
        random = Random(nonce := f"{self._nonce}-{slots[0].number}-{attempt}")
        theme = random.choice(chunk.themes)
        if can_generate_fieldwise(self._model, self._eval_spec, chunk.schema):
            async with self._fieldwise_lock:
                return [await self._fieldwise_generator.generate_case(chunk.schema, slots[0], theme, random)]
        prompt = build_cases_prompt(slots, theme, chunk.rejections[-CHUNK_SIZE:], nonce)
        return list((await self._send_request(prompt, len(slots), chunk.schema.build_batch_model(len(slots)))).cases)

    async def _send_request(self, prompt: str, case_count: int, response_model: type[ClosedSchemaModel]) -> Any:
        max_tokens = LOCAL_MAX_TOKENS_PER_CASE * case_count if self._model.name.startswith("local:") else MAX_TOKENS
        request = Request((Message("user", prompt),), self._system_prompt, Settings(max_tokens=max_tokens))
        return await generate_structured_response(self._model, request, response_model)

    def _get_unfilled_slots(self, slots: Iterable[CaseSlot]) -> list[CaseSlot]:
        return [slot for slot in slots if slot.number not in self._filled_slot_numbers]
