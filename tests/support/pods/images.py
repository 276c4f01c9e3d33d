"""Stand-ins for container images: files of this machine, and the command that starts."""

import compileall
import hashlib
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from kwota.local.programs import cached

ROOT = Path(__file__).parents[3]
_LISTS_OF_LIBRARIES = "pyproject.toml", "constraints.txt"


@dataclass(frozen=True)
class Image:
    """`files` maps a path in the container to one outside. The system's programs and Python are always there."""

    entrypoint: list[str]
    files: dict[str, Path] = field(default_factory=dict)
    path: str = "/usr/bin:/bin"


IDLE = Image(["sh", "-c", "trap exit TERM; sleep infinity & wait"])
"""It runs, and answers no probe."""


def program_image(program, at):
    """One static program. Kueue's is at /manager."""
    return Image([at], {at: Path(program)})


def kwota_image(scratch, source=ROOT):
    """What the Dockerfile of `source` installs: its extras, the pinned versions, and bytecode.

    The libraries are kept in the cache. The package is laid over them afresh, from `scratch`.
    """

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--clear", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--disable-pip-version-check"]
        wanted = re.search(r"--constraint constraints.txt '?([^'\s]+)", dockerfile)[1]
        subprocess.run([*pip, "install", "--quiet", "--constraint", "constraints.txt", wanted], check=True, cwd=source)

    dockerfile = (source / "Dockerfile").read_text()
    recipe = sys.base_prefix + sys.version + "".join((source / name).read_text() for name in _LISTS_OF_LIBRARIES)
    venv = cached(f"image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}", install)
    installed = f"{sysconfig.get_path('purelib', 'venv', {'base': venv})}/kwota"
    package = shutil.copytree(source / "src/kwota", scratch / "kwota", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, ddir=installed, quiet=1)
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    return Image(entrypoint, {str(venv): venv, installed: package}, f"{venv}/bin:{Image.path}")
