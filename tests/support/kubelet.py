"""A stand-in for the kubelet. No container runs: pods are only reported as running."""

import asyncio
import concurrent.futures
import contextlib
import threading

from kwota.kube.client import Client
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.informer import Informer
from kwota.kube.resources import PODS
from kwota.kube.writer import Priority, Writer

STUCK = "test/stuck"
"""A pod with this annotation never starts."""
LINGER = "test/linger"
"""A deleted pod stays until this annotation is removed."""
SECONDS = "test/seconds"
"""A pod with this annotation succeeds after running that long."""
SECONDS_TO_STOP = "test/seconds-to-stop"
"""A deleted pod with this annotation, and a node, stays that long."""


async def set_phase(client, pod, phase, ready=None):
    meta = pod["metadata"]
    ready = phase == "Running" if ready is None else ready
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    await client.request(
        "PATCH",
        PODS.path(meta["namespace"], meta["name"], "status"),
        {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status},
        content_type="application/strategic-merge-patch+json",
    )


async def run_kubelet(client, leave=lambda pod: False):
    """Pods that are gated, or that wait for a scheduler other than the default one, stay pending."""
    pods, writer, loop = Informer(client, PODS, dict), Writer(client.bucket), asyncio.get_running_loop()
    ends = {}

    def is_over(pod, annotation):
        """Its seconds count from the first call."""
        seconds = float(pod["metadata"]["annotations"][annotation])
        left = ends.setdefault((pod["metadata"]["uid"], annotation), loop.time() + seconds) - loop.time()
        if left > 0:
            loop.call_later(left, notice, None, pod)
        return left <= 0

    async def tend(key):
        if not (pod := pods.objects.get(key)):
            return
        meta, spec, phase = pod["metadata"], pod["spec"], pod["status"]["phase"]
        notes = meta.get("annotations", {})
        placed = "nodeName" in spec or spec["schedulerName"] == "default-scheduler"
        with contextlib.suppress(Conflict, NotFound):
            if "deletionTimestamp" in meta:
                stays = LINGER in notes or (SECONDS_TO_STOP in notes and not is_over(pod, SECONDS_TO_STOP))
                if meta.get("deletionGracePeriodSeconds") and not stays:
                    await client.delete(PODS.at(key), uid=meta["uid"], gracePeriodSeconds=0)
            elif phase == "Pending" and placed and not spec.get("schedulingGates") and STUCK not in notes:
                await set_phase(client, pod, "Running")
            elif phase == "Running" and SECONDS in notes and is_over(pod, SECONDS):
                await set_phase(client, pod, "Succeeded")

    def notice(_, pod):
        if pod and not leave(pod):
            key = "{namespace}/{name}".format(**pod["metadata"])
            writer.submit(key, Priority.NORMAL, lambda: tend(key))

    pods.subscribe(notice)
    await asyncio.gather(pods.run(), writer.run())


@contextlib.contextmanager
def kubelet_thread(kubeconfig, run=run_kubelet):
    """What ends `run` early is raised at the end of the block."""
    stop = threading.Event()

    async def serve():
        async with Client.connect(kubeconfig) as client, asyncio.TaskGroup() as tasks:
            task = tasks.create_task(run(client))
            await asyncio.to_thread(stop.wait)
            task.cancel()

    with concurrent.futures.ThreadPoolExecutor(thread_name_prefix="kubelet") as pool:
        served = pool.submit(asyncio.run, serve())
        try:
            yield
        finally:
            stop.set()
            served.result()
