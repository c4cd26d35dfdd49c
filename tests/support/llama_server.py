"""llama.cpp's server, an independent implementation of the three hosted APIs."""

import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

lazy from huggingface_hub import snapshot_download

from .servers import find_free_port, wait_until
lazy from .gguf_conversion import convert_model

EXECUTABLE = Path(__file__).parents[2] / ".tools" / "llama" / "bin" / "llama-server"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"


def build_model(model_path):
    convert_model(Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "model.safetensors"])), model_path)


@contextmanager
def run_llama_server(model_path, grammar=None):
    """Start the server and yield its URL. `grammar`, in GBNF, constrains every response."""
    assert EXECUTABLE.exists(), "Install llama.cpp with: make .tools/llama"
    port = find_free_port()
    log_path = model_path.with_name(f"server-{port}.log")
    command = [EXECUTABLE, "--offline", "--jinja", "--model", model_path, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "2048", "--parallel", "1", "--temp", "0", "--n-predict", "200"]
    command += ["--threads", "1"]  # its threads busy-wait, so several are slower on a loaded machine
    command += ["--grammar", grammar] if grammar else []
    url = f"http://127.0.0.1:{port}"

    def is_healthy():
        assert process.poll() is None, log_path.read_text()
        try:
            with urllib.request.urlopen(f"{url}/health", timeout=5):
                return True
        except OSError:
            return False

    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(is_healthy)
            yield url
        finally:
            process.kill()
            process.wait()
