"""Worker processes: isolation of failures, concurrency, code identity and checkouts."""

import asyncio
import json
import os
import shutil
import site
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

import mlflow_prompteval
from mlflow_prompteval.core import Case, ModelCallError, gather_or_cancel
from mlflow_prompteval.targets import Checkout, TargetLoadError, TargetPool, get_code_digest
from tests.models.helpers import run_with_models
from tests.targets.helpers import CALL, run_target, run_with_targets

SPEC = "python:app.py:answer"


def run_cases(case_count, timeout_seconds=600, notices=None, **options):
    """Return the output or the error message of each case."""

    async def run_case(target, index):
        call = replace(CALL, case=Case({"index": index}, id=f"c{index}"), report_progress=(notices or []).append)
        try:
            return (await target.run_case(call)).response.text
        except ModelCallError as error:
            return f"error: {error}"

    def run_all(models):
        target = TargetPool(Path.cwd(), models, timeout_seconds).get_target(SPEC)
        return gather_or_cancel(run_case(target, index) for index in range(case_count))

    return run_with_models(run_all, fresh=True, **options)


def load_digest(root, spec=SPEC):
    async def get_digest(models):
        return get_code_digest(TargetPool(Path(root), models).get_target(spec))

    return run_with_models(get_digest)


@pytest.mark.parametrize(
    "source",
    [
        "import threading\nbarrier = threading.Barrier(20, timeout=30)\ndef answer(): return barrier.wait()",
        "import asyncio\nbarrier = asyncio.Barrier(20)\nasync def answer(): return await barrier.wait()",
    ],
    ids=["sync", "async"],
)
def test_calls_run_concurrently(write_file, source):
    write_file("app.py", source)

    assert sorted(map(int, run_cases(20, concurrency=20))) == list(range(20))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("os._exit(0)", "ended its process with exit status 0"),
        ("ctypes.string_at(0)", "ended its process with signal 11"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
def test_crash_is_the_error_of_only_the_case_that_caused_it(write_file, statement, message):
    source = f"""
import ctypes, os, time
def answer(index):
    if index == 1:
        {statement}
    time.sleep(0.1)
    return index
"""
    write_file("app.py", source)

    outputs = run_cases(8, concurrency=4)

    assert message in outputs.pop(1)
    assert outputs == ["0", "2", "3", "4", "5", "6", "7"]


@pytest.mark.parametrize(
    ("keyword", "statement"),
    [
        ("", "time.sleep(600)"),
        ("async ", "await asyncio.sleep(600)"),
        ("async ", "time.sleep(600)"),
        ("", "ctypes.PyDLL(None).sleep(600)"),
    ],
    ids=["thread", "coroutine", "blocked-event-loop", "holding-the-gil"],
)
def test_timeout_is_the_error_of_only_the_case_that_caused_it(write_file, keyword, statement):
    source = f"""
import asyncio, ctypes, time
{keyword}def answer(index):
    if index == 1:
        {statement}
    return index
"""
    write_file("app.py", source)
    notices = ["start"]

    outputs = run_cases(5, timeout_seconds=1, notices=notices)

    assert outputs == ["0", f"error: {SPEC} timed out after 1 s (timeout_seconds).", "2", "3", "4"]
    assert any(f"Case c1 is still running in {SPEC}" in notice for notice in notices)


def test_worker_prints_to_stderr_reads_an_empty_stdin_and_does_not_import_mlflow(write_file, capfd):
    source = """
import atexit, os, sys
print("at import")
atexit.register(print, "at exit")
def answer():
    os.write(1, b"in the call\\n")
    return [sys.stdin.read(), "mlflow" in sys.modules, os.getpid()]
"""
    write_file("app.py", source)

    stdin_text, has_mlflow, process_id = json.loads(run_target(SPEC).response.text)

    assert (stdin_text, has_mlflow) == ("", False)
    assert capfd.readouterr() == ("", "at import\nin the call\nat exit\n")
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


@pytest.mark.parametrize(
    ("source", "message"),
    [("import no_such_library", "No module named 'no_such_library'"), ("import os; os._exit(0)", "exit status 0")],
)
def test_code_that_cannot_be_loaded_raises_a_load_error(write_file, source, message):
    write_file("app.py", source)

    with pytest.raises(TargetLoadError, match=message):
        run_target(SPEC)


def test_cancelled_call_does_not_delay_closing(write_file):
    write_file("app.py", "import time\ndef answer():\n    open('started', 'w')\n    time.sleep(600)")

    async def start_and_cancel(targets):
        task = asyncio.create_task(targets.get_target(SPEC).run_case(CALL))
        while not Path("started").exists():
            await asyncio.sleep(0.01)
        task.cancel()
        return await asyncio.gather(task, return_exceptions=True)

    assert isinstance(run_with_targets(start_and_cancel)[0], asyncio.CancelledError)


def test_code_digest_covers_imported_files_and_nothing_else(write_file):
    source = """
import importlib, pathlib, runpy, yaml
importlib.import_module("comp" + "uted")
runpy.run_path(pathlib.Path(__file__).with_name("script.py"))
def answer():
    from package.late import VALUE
"""
    files = {"app.py": source, "package/__init__.py": "", "package/late.py": "from . import nested"}
    files |= dict.fromkeys(["computed.py", "script.py", "package/nested.py"], "VALUE = 1")
    for name, content in files.items():
        write_file(f"first/{name}", content)
    shutil.copytree("first", "second")
    write_file("second/unrelated.py", "VALUE = 1")

    digests = [load_digest("first")]
    assert load_digest("second") == digests[0]
    for name in ("computed.py", "script.py", "package/nested.py"):
        write_file(f"first/{name}", "VALUE = 2")
        digests.append(load_digest("first"))
    assert len(set(digests)) == 4


EDITABLE_FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {path!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""
CHECKOUT_SCRIPT = """
import asyncio, sys
from pathlib import Path
from mlflow_prompteval.core import Case, Prompt
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.targets import Checkout, TargetCall, TargetPool

async def main():
    repository, directory = map(Path, sys.argv[1:])
    case = Case({"question": "?"})
    call = TargetCall(case, Prompt(), Prompt().render_request(case))
    async with ModelPool(repository) as models:
        for root, checkout in (directory, Checkout(repository, directory, "abc")), (repository, None):
            target = TargetPool(root / "eval", models, checkout=checkout).get_target("python:app.py:answer")
            print((await target.run_case(call)).response.text)

asyncio.run(main())
"""


@pytest.mark.parametrize("method", ["pythonpath", "working-directory", "pth-file", "import-finder", "installed-copy"])
def test_checkout_imports_its_own_revision_of_the_users_package(write_file, tmp_path, method):
    repository, checkout = tmp_path / "repository", tmp_path / "checkout"
    for directory, version in (repository, "new"), (checkout, "old"):
        write_file(directory / "src/shop/__init__.py", "")
        write_file(directory / "src/shop/logic.py", f"VERSION = {version!r}")
        write_file(directory / "eval/app.py", "def answer():\n    from shop.logic import VERSION\n    return VERSION")
    venv.create(repository / ".venv", symlinks=True)
    (site_packages,) = repository.glob(".venv/lib/*/site-packages")
    library_paths = [str(Path(mlflow_prompteval.__file__).parents[1]), *site.getsitepackages()]
    write_file(site_packages / "libraries.pth", "\n".join(library_paths))
    environment, working_directory = dict(os.environ), repository
    match method:
        case "pythonpath":
            environment["PYTHONPATH"] = "src"
        case "working-directory":
            working_directory = repository / "src"
        case "pth-file":
            write_file(site_packages / "shop.pth", str(repository / "src"))
        case "import-finder":
            write_file(site_packages / "finder.py", EDITABLE_FINDER.format(path=f"{repository}/src/shop/__init__.py"))
            write_file(site_packages / "shop.pth", "import finder")
        case "installed-copy":
            shutil.copytree(repository / "src/shop", site_packages / "shop")
            origin = {"url": repository.as_uri(), "dir_info": {}}
            write_file(site_packages / "shop-1.dist-info/direct_url.json", json.dumps(origin))
            write_file(site_packages / "shop-1.dist-info/RECORD", "shop/__init__.py,,\n")

    command = [repository / ".venv/bin" / Path(sys.executable).name, "-c", CHECKOUT_SCRIPT, repository, checkout]
    output = subprocess.check_output(command, cwd=working_directory, env=environment, text=True)

    assert output.split() == ["old", "new"]


def test_checkout_does_not_import_a_module_that_only_the_working_tree_has(write_file, tmp_path):
    write_file("repository/added.py", "")
    write_file("checkout/app.py", f"import sys\nsys.path.append({str(tmp_path / 'repository')!r})\nimport added")

    async def load_target(models):
        checkout = Checkout(tmp_path / "repository", tmp_path / "checkout", "abc")
        TargetPool(checkout.directory, models, checkout=checkout).get_target(SPEC)

    with pytest.raises(TargetLoadError, match="No module named 'added' in this revision"):
        run_with_models(load_target)
