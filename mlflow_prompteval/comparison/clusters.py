"""The units of analysis. Cases derived from one parent are not independent, so they form one cluster with it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from statistics import fmean

from mlflow_prompteval.core import Case, Result, compute_digest, to_text
from mlflow_prompteval.core.case import PARENT_ID


def list_cases(result: Result) -> list[Case]:
    return [repeats[0].case for repeats in result.by_case.values()]


class CaseClusters:
    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases = list(cases)
        parents = {case.id: to_text(case.annotations.get(PARENT_ID)) for case in self._cases}
        self._all_singletons = not any(parents.values())
        self.cluster_by_case = {key: key for key in parents} if self._all_singletons else _find_root_ids(parents)
        self.critical_clusters = {self.cluster_by_case[case.id] for case in self._cases if case.critical}

    def compute_means(self, values: Mapping[str, float]) -> Mapping[str, float]:
        """Reduce `values` by case id to their means by cluster id."""
        if self._all_singletons:
            return values
        groups: dict[str, list[float]] = {}
        for case_id, value in values.items():
            groups.setdefault(self.cluster_by_case[case_id], []).append(value)
        return {cluster: fmean(group) for cluster, group in groups.items()}

    def shuffle_cases(self) -> list[Case]:
        """Order the cases with critical clusters first, then by the digest of the cluster id."""
        return sorted(self._cases, key=lambda case: self._sort_keys[self.cluster_by_case[case.id]])

    def list_sampled_values(self, means: Mapping[str, float]) -> list[float]:
        """Return the means of the non-critical clusters, which are the random sample, in sampling order."""
        return [means[key] for key in sorted(means.keys() - self.critical_clusters, key=self._sort_keys.__getitem__)]

    @cached_property
    def _sort_keys(self) -> dict[str, tuple[bool, str]]:
        clusters = self.cluster_by_case.values()
        return {cluster: (cluster not in self.critical_clusters, compute_digest(cluster)) for cluster in clusters}


def _find_root_ids(parents: Mapping[str, str]) -> dict[str, str]:
    """Map each case id to its root ancestor, which need not be in the dataset. A cycle is one cluster."""
    roots: dict[str, str] = {}
    for case_id in parents:
        path: set[str] = set()
        while case_id not in roots and case_id not in path:
            path.add(case_id)
            case_id = parents.get(case_id) or case_id
        roots |= dict.fromkeys(path, roots.get(case_id, case_id))
    return {case_id: roots[case_id] for case_id in parents}
