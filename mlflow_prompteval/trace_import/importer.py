"""Reads traces in rank order until there are enough new cases, and records the import status of each."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import islice

from mlflow_prompteval.core import Case, ModelCallError, gather_or_cancel
from mlflow_prompteval.core.case import TRACE_ID
from mlflow_prompteval.core.production_trace import Trace
from mlflow_prompteval.datasets.duplicates import DuplicateIndex

from .case_builder import CaseBuilder
from .ranking import DiversityRanker
from .variables import UnmatchedTraceError

# Yields each id with its trace, lazily and in order. The trace is None if it is unreadable.
type TraceLoader = Callable[[Iterable[str]], Iterator[tuple[str, Trace | None]]]
type CaseRedactor = Callable[[Case], Awaitable[Case]]

# Diversity ranking needs more candidates than the requested case count.
_MIN_POOL_SIZE = 1000
_POOL_SIZE_PER_CASE = 5


class ImportStatus(StrEnum):
    TAKEN = "taken"
    DUPLICATE = "duplicate"
    UNMATCHED = "unmatched"
    UNREADABLE = "unreadable"
    NOT_REDACTED = "not_redacted"
    SPARE = "spare"


class TraceImporter:
    def __init__(
        self, builder: CaseBuilder, existing_cases: Sequence[Case], ranks: Mapping[str, int], read_traces: TraceLoader
    ) -> None:
        self.import_statuses: dict[str, tuple[ImportStatus, str]] = {}  # trace id to status and reason
        self._builder, self._ranks, self._read_traces = builder, ranks, read_traces
        self._imported_trace_ids = {case.annotations.get(TRACE_ID) for case in existing_cases}
        names = builder.variable_extractor.names
        self._existing_cases = [
            replace(case, inputs={name: case.inputs.get(name) for name in names}) for case in existing_cases
        ]

    async def import_cases(self, case_count: int, redact: CaseRedactor | None) -> list[Case]:
        """Return up to `case_count` new cases. `redact` calls a model, so it runs only on selected cases."""
        candidates = self._iter_candidates(max(_MIN_POOL_SIZE, _POOL_SIZE_PER_CASE * case_count))
        duplicate_index = DuplicateIndex(self._existing_cases)
        imported: list[Case] = []
        while cases := list(islice(candidates, case_count - len(imported))):
            if redact:
                results = await gather_or_cancel(self._try_redact_case(case, redact) for case in cases)
                cases = [case for case in results if case]
                case_count -= len(results) - len(cases)  # so that a failing model is not called for every trace
            # Redaction can turn distinct cases into duplicates. The labelled one is kept.
            for case in sorted(cases, key=lambda case: case.expected is None):
                if is_new := duplicate_index.add_case(case):
                    imported.append(case)
                self._record_status(case, ImportStatus.TAKEN if is_new else ImportStatus.DUPLICATE)
        return self._builder.mask_external_fields(imported)

    def _iter_candidates(self, pool_size: int) -> Iterator[Case]:
        new_cases, ranker = self._iter_new_cases(), DiversityRanker(self._existing_cases)
        while pool := list(islice(new_cases, pool_size)):
            invalid_ids = self._builder.find_invalid_case_ids(pool)
            for case in pool:
                if case.id in invalid_ids:
                    self._record_status(case, ImportStatus.UNMATCHED, "The case violates dataset.schema.")
            yield from ranker.sort_cases([case for case in pool if case.id not in invalid_ids], self._ranks)

    def _iter_new_cases(self) -> Iterator[Case]:
        duplicate_index = DuplicateIndex(self._existing_cases)
        # Previously imported traces come first: their unredacted names identify duplicates without a model call.
        trace_ids = sorted(self._ranks, key=lambda trace_id: trace_id not in self._imported_trace_ids)
        for trace_id, trace in self._read_traces(trace_ids):
            case = self._try_build_case(trace_id, trace)
            is_new = case is not None and duplicate_index.add_case(case)
            if trace_id in self._imported_trace_ids:
                self.import_statuses[trace_id] = ImportStatus.DUPLICATE, "The trace is already in the dataset."
            elif case is not None:
                self._record_status(case, ImportStatus.SPARE if is_new else ImportStatus.DUPLICATE)
                if is_new:
                    yield case

    def _try_build_case(self, trace_id: str, trace: Trace | None) -> Case | None:
        try:
            if trace is not None:
                return self._builder.build_case(trace)
            self.import_statuses[trace_id] = ImportStatus.UNREADABLE, "Its spans are missing or corrupt."
        except UnmatchedTraceError as error:
            self.import_statuses[trace_id] = ImportStatus.UNMATCHED, str(error)
        except RecursionError:
            self.import_statuses[trace_id] = ImportStatus.UNREADABLE, "Its inputs are nested too deeply."
        return None

    async def _try_redact_case(self, case: Case, redact: CaseRedactor) -> Case | None:
        try:
            return await redact(case)
        except ModelCallError:  # The message is dropped, because it may quote unredacted text.
            self._record_status(case, ImportStatus.NOT_REDACTED)
            return None

    def _record_status(self, case: Case, status: ImportStatus, reason: str = "") -> None:
        self.import_statuses[case.annotations[TRACE_ID]] = status, reason
