"""`kwota submit`, `wait`, `logs` and `cancel`."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.options import Context, Kubeconfig, Namespace, Output, names_of, sharing
from kwota.cli.quick_start import load_libraries_quickly

if TYPE_CHECKING:
    from kwota.cli.kueuectl.session import Place

Names = Annotated[list[str], typer.Argument(metavar="NAME", help="Jobs, or whole arrays.")]


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(submit)
    for name, command in (("wait", wait), ("logs", logs), ("cancel", cancel)):
        app.command(name)(command)


@sharing
def placed(namespace: Namespace = "", kubeconfig: Kubeconfig = None, context: Context = None) -> "Place":
    from kwota.cli.kueuectl.session import Place

    return Place(kubeconfig, context, namespace)


def submit(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARGUMENT]...", help="No shell reads it.")],
    name: Annotated[str, typer.Option(metavar="NAME", help="By default, made from the command.")] = "",
    queue: Annotated[
        str,
        typer.Option(
            "--queue",
            "-q",
            metavar="NAME",
            help="By default, `default` or the only one.",
            autocompletion=names_of("LocalQueue"),
        ),
    ] = "",
    gpus: Annotated[int, typer.Option(min=0, metavar="N", show_default=False, help="Of nvidia.com/gpu.")] = 0,
    cpus: Annotated[str, typer.Option(metavar="N", help="Such as 4 or 0.5. 1 if nothing else is asked for.")] = "",
    memory: Annotated[str, typer.Option(metavar="SIZE", help="Such as 16Gi.")] = "",
    time: Annotated[str, typer.Option(metavar="DURATION", help="Stop it after so long, such as 4h or 1h30m.")] = "",
    priority: Annotated[str, typer.Option(metavar="CLASS", help="A WorkloadPriorityClass, such as high.")] = "",
    array: Annotated[
        str, typer.Option(metavar="INDEXES", help="Such as 0-99%8: a Job for each JOB_COMPLETION_INDEX, 8 at once.")
    ] = "",
    after: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Start once these jobs or arrays have succeeded.")
    ] = None,
    after_any: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Start once these have ended, in whatever way.")
    ] = None,
    retries: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="Further tries after a failure.")] = 0,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="With no value, your own.")
    ] = None,
    image: Annotated[str, typer.Option(metavar="IMAGE", help="Needed on a cluster.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would be submitted.")] = False,
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Queue a command as a Job, and print its name."""
    gc.disable()  # loading makes little garbage, and the job waits for it
    load_libraries_quickly()
    from kwota.cli.everyday.submit import submit_jobs
    from kwota.cli.everyday.submit_flags import SubmitFlags
    from kwota.cli.kueuectl.session import Place

    gc.freeze()
    gc.enable()
    order = after or (), after_any or ()
    flags = SubmitFlags(
        command, name, queue, gpus, cpus, memory, time, priority, array, retries, env or [], image, *order
    )
    submit_jobs(Place(kubeconfig, context, namespace), flags.submission(), output, dry_run=dry_run)


@placed
def wait(
    place: "Place",
    names: Names,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="Give up after so long, with status 124.")] = "",
) -> None:
    """Wait for jobs to end. The exit status is 0 only if all have succeeded."""
    from kwota.cli.everyday.wait import wait_for

    wait_for(place, names, timeout)


@placed
def logs(
    place: "Place",
    name: Annotated[str, typer.Argument(metavar="NAME", help="A job, or a whole array.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job has ended.")] = False,
    worker_context: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Your context for its MultiKueue worker, if that has another name."),
    ] = None,
) -> None:
    """Print what a job has written."""
    from kwota.cli.everyday.logs import print_logs

    print_logs(place, name, follow=follow, worker_contexts=worker_context or ())


@placed
def cancel(place: "Place", names: Names) -> None:
    """Stop jobs and delete them, which frees their quota and their names."""
    from kwota.cli.everyday.cancel import cancel_jobs

    cancel_jobs(place, names)
