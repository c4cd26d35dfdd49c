"""Drives the real sampling policies with simulated results, without an event loop."""


def run_policy(policy, sample_case):
    """`sample_case(label, case, sample)` returns one case result."""
    while trials := list(iter(policy.take_trial, None)):
        for trial in trials:
            results = {
                label: [sample_case(label, trial.case, sample) for sample in trial.samples] for label in trial.labels
            }
            policy.record_results(trial, results)
    return policy
