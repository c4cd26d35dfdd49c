"""A Harbor environment that needs no Docker engine. It runs in Harbor's Python environment.

The host's /usr and the project's Python replace the image, and networking is disabled.
"""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities


class Bubblewrap(BaseEnvironment):
    capabilities = EnvironmentCapabilities()

    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        """The image is not used, so there is nothing to check."""

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp(prefix="bubblewrap-"))
        for directory in ("workspace", "tmp", "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / directory).mkdir(parents=True)
        await self._upload_environment_dir_after_start()

    async def stop(self, delete):
        shutil.rmtree(self.root)

    def _resolve_host_path(self, path):
        return self.root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        self._resolve_host_path(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, self._resolve_host_path(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._resolve_host_path(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self._resolve_host_path(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._resolve_host_path(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        host_directories = ["/usr", "/bin", "/lib", "/lib64", *os.environ["IMAGE_DIRECTORIES"].split(os.pathsep)]
        image_environment = {"PATH": os.environ["IMAGE_PATH"], "PYTHONPATH": os.environ["IMAGE_PYTHONPATH"]}
        process = await asyncio.create_subprocess_exec(
            shutil.which("bwrap"),
            *("--bind", self.root, "/", "--dev", "/dev", "--unshare-net", "--chdir", cwd or "/workspace"),
            *(argument for directory in host_directories for argument in ("--ro-bind-try", directory, directory)),
            *("bash", "-c", command),
            env=image_environment | (self._merge_env(env) or {}),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)
