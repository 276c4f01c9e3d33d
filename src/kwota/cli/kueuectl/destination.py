"""Which cluster a command goes to, now that there may also be a queue on this machine."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kwota.errors import KwotaError
from kwota.kube.credentials import Credentials, has_own_cluster, load_credentials

if TYPE_CHECKING:
    from kwota.local.home import Home


def destination(kubeconfig: Path | None, context: str | None, *, quiet: bool) -> tuple[Credentials, "Home | None"]:
    """The home is given if that is the queue on this machine. The user's own kubeconfig comes before it."""
    if sys.platform == "win32":
        return load_credentials(kubeconfig, context), None
    from kwota.local.home import CONTEXT, Home

    home, is_told = Home.of_user(), bool(kubeconfig or context)
    exists = home.kubeconfig.is_file()
    if not kubeconfig and (context == CONTEXT or not (context or has_own_cluster())):
        if not exists:
            others = "" if context else "give --kubeconfig, set KUBECONFIG, or "
            raise KwotaError(f"no cluster to talk to: {others}start a queue on this machine with `kwota up`")
        kubeconfig = home.kubeconfig
    credentials = load_credentials(kubeconfig, context)
    if _lead_to(credentials, home):
        if not home.is_up:
            raise KwotaError("the queue on this machine is down; `kwota up` starts it")
        if not home.ready_mark.exists():  # its webhooks may not be in force
            raise KwotaError("the queue on this machine is starting or stopping; `kwota up` waits for it")
        return credentials, home
    if exists and not is_told and not quiet and home.is_up:
        note = f"this goes to {credentials.server}. For the queue on this machine, add --context {CONTEXT}"
        print(f"Note: {note}.", file=sys.stderr)
    return credentials, None


def names_local_queue(kubeconfig: Path | None, context: str | None) -> bool:
    """Whether these, or the user's kubeconfig, lead to the queue on this machine. It may be down."""
    if sys.platform == "win32":
        return False
    from kwota.local.home import CONTEXT, Home

    return (context == CONTEXT and not kubeconfig) or _lead_to(load_credentials(kubeconfig, context), Home.of_user())


def _lead_to(credentials: Credentials, home: "Home") -> bool:
    from kwota.local.home import CONTEXT

    is_named_so = home.kubeconfig.is_file() and credentials.server_name == CONTEXT
    return is_named_so and credentials.server == home.settings().server
