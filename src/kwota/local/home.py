"""Where the queue on this machine keeps its state, and what it remembers from one start to the next."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from kwota.api.quantity import ResourceList
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.local.files import is_locked, save

FORMAT = 1
CONTEXT = "kwota-local"  # also the name on its servers' certificate
LOOPBACK = "127.0.0.1"
NODE = "local"


class _Format(msgspec.Struct):
    format: int


class LocalSettings(msgspec.Struct, kw_only=True, rename="camel"):
    """What `kwota up` was told or has found, for the programs that it starts and for the next time."""

    format: int = FORMAT
    port: int = 0  # the API server's
    gpus: list[str] = []
    gpu_variables: dict[str, str] = {}  # those by which the user last named the GPUs
    is_demo: bool = False
    configuration: Doc = {}  # the user's, as written
    default_quota: ResourceList | None = None  # of the default queue, if `kwota up` has made one

    @property
    def server(self) -> str:
        return f"https://{LOOPBACK}:{self.port}"


def xdg_folder(variable: str, default: str) -> Path:
    given = Path(os.environ.get(variable, ""))
    return (given if given.is_absolute() else Path.home() / default) / "kwota"


@dataclass(frozen=True)
class Home:
    """The state folder. No other account may enter it, and that is all that guards etcd's socket."""

    folder: Path

    @classmethod
    def of_user(cls) -> Self:
        return cls(xdg_folder("XDG_STATE_HOME", ".local/state"))

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def secrets(self) -> Path:
        return self.folder / "secrets"

    @property
    def pods(self) -> Path:
        return self.folder / "pods"

    @property
    def job_logs(self) -> Path:
        return self.folder / "job-logs"

    @property
    def history(self) -> Path:
        return self.folder / "history.db"

    @property
    def daemon_lock(self) -> Path:
        """The daemon holds it, and it holds the daemon's process id and host."""
        return self.folder / "daemon.lock"

    @property
    def command_lock(self) -> Path:
        """One `kwota up` or `kwota down` at a time."""
        return self.folder / "command.lock"

    @property
    def ready_mark(self) -> Path:
        return self.folder / "ready"

    @property
    def installed_mark(self) -> Path:
        """The queue has been ready before, so its API server knows Kwota's kinds."""
        return self.folder / "installed"

    def log_of(self, program: str) -> Path:
        return self.folder / "logs" / f"{program}.log"

    @property
    def is_up(self) -> bool:
        return is_locked(self.daemon_lock)

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # that is the command's output
        except OSError as error:
            raise KwotaError(f"{error.filename or self.folder}: {error.strerror}") from None

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.folder.stat().st_uid != os.getuid():
            raise KwotaError(f"{self.folder} belongs to another account; set XDG_STATE_HOME to a folder of your own")
        self.folder.chmod(0o700)
        if self.folder.stat().st_mode & 0o077:
            raise KwotaError(f"{self.folder} cannot be closed to other accounts; set XDG_STATE_HOME to a local disk")
        for folder in (self.secrets, self.pods, self.job_logs, self.log_of("daemon").parent):
            folder.mkdir(exist_ok=True)

    def settings(self) -> LocalSettings:
        file = self.folder / "settings.json"
        try:
            text = file.read_bytes()
            if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT:
                raise KwotaError(f"{file}: format {found} is from a newer Kwota; this one reads up to {FORMAT}")
            return msgspec.json.decode(text, type=LocalSettings)
        except FileNotFoundError:
            return LocalSettings()
        except (OSError, msgspec.DecodeError) as error:
            raise KwotaError(f"{file}: {error}") from None

    def remember(self, settings: LocalSettings) -> None:
        save(self.folder / "settings.json", msgspec.json.format(msgspec.json.encode(settings)))
