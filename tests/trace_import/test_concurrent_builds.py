from concurrent.futures import ThreadPoolExecutor

from mlflow_prompteval import build_dataset


def test_concurrent_builds_import_each_trace_once(app, load_cases):
    trace_ids = {app.log_trace("Card lost"), app.log_trace("Charged twice")}
    app.create_project()
    with ThreadPoolExecutor() as executor:
        reports = list(executor.map(build_dataset, ["eval.yaml"] * 2))
    assert [report.exit_code for report in reports] == [0, 0]
    assert sorted(case.annotations["trace_id"] for case in load_cases()) == sorted(trace_ids)
