"""The parts of Kubernetes that serve every kind of job: the kubelet and the garbage collector."""

from datetime import datetime, timedelta

from tests.cluster.reading import is_deleted, name_of, takes_room, uid_of

ORPHAN, FOREGROUND = "orphan", "foregroundDeletion"


class Kubelet:
    """Also stands in for the scheduler: nodes have room for everything, so only quota holds pods back."""

    def __init__(self, server, pick):
        self._server, self._pick = server, pick

    def work(self, chance):
        """Each pod that has to start or stop does so with this chance."""
        for pod in self._server.pods():
            phase = pod["status"]["phase"]
            if phase == "Pending" and takes_room(pod) and self._pick.random() < max(chance, 0.7):
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                self._server.patch(pod, spec={"nodeName": "node"}, status=status)
            elif pod["metadata"].get("deletionGracePeriodSeconds") and self._pick.random() < chance:
                if phase == "Running":
                    self.end(pod, self._pick.choice([0, 143]))
                if self._pick.random() < max(chance, 0.7):
                    self._confirm_deletion(pod)

    def end(self, pod, exit_code):
        self._server.story.tell(f"  pod {name_of(pod)} exits with {exit_code}")
        terminated = {"exitCode": exit_code, "finishedAt": self._server.driver.now.isoformat()}
        others = [each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"]
        status = {
            "phase": "Failed" if exit_code else "Succeeded",
            "conditions": [*others, {"type": "Ready", "status": "False"}],
            "containerStatuses": [{"name": "main", "state": {"terminated": terminated}}],
        }
        self._server.patch(pod, status=status)

    def _confirm_deletion(self, pod):
        """Cutting the grace period moves the timestamp back to when the deletion was asked for."""
        meta = pod["metadata"]
        asked = datetime.fromisoformat(meta["deletionTimestamp"]) - timedelta(
            seconds=meta["deletionGracePeriodSeconds"]
        )
        self._server.patch(pod, metadata={"deletionTimestamp": asked.isoformat(), "deletionGracePeriodSeconds": 0})


class GarbageCollector:
    def __init__(self, server):
        self._server = server

    def work(self):
        server = self._server
        for doc in list(server.docs.values()):
            if is_deleted(doc) and ORPHAN in doc["metadata"].get("finalizers", ()):
                self._orphan_dependents(uid_of(doc))
                server.set_finalizer(doc, ORPHAN, False)
        for doc in list(server.docs.values()):
            if self._are_all_gone([owner["uid"] for owner in doc["metadata"].get("ownerReferences", ())]):
                server.delete(uid_of(doc))
        for workload in list(server.driver.workloads.values()):
            if self._are_all_gone([owner.uid for owner in workload.metadata.owner_references]):
                server.delete_workload(workload)
        for doc in list(server.docs.values()):
            if _waits_for_dependents(doc) and not self._is_blocked(uid_of(doc)):
                server.set_finalizer(doc, FOREGROUND, False)

    def _are_all_gone(self, owners):
        docs = self._server.docs
        return owners and all(uid not in docs or _waits_for_dependents(docs[uid]) for uid in owners)

    def _is_blocked(self, uid):
        of_docs = (o for doc in self._server.docs.values() for o in doc["metadata"].get("ownerReferences", ()))
        of_workloads = (o for each in self._server.driver.workloads.values() for o in each.metadata.owner_references)
        return any(o["uid"] == uid for o in of_docs) or any(
            o.uid == uid and o.block_owner_deletion for o in of_workloads
        )

    def _orphan_dependents(self, uid):
        server = self._server
        for doc in list(server.docs.values()):
            if any(owner["uid"] == uid for owner in doc["metadata"].get("ownerReferences", ())):
                server.patch(doc, metadata={"ownerReferences": None})
        for workload in list(server.driver.workloads.values()):
            others = tuple(owner for owner in workload.metadata.owner_references if owner.uid != uid)
            if others != workload.metadata.owner_references:
                server.edit_workload(workload, "metadata", owner_references=others)


def _waits_for_dependents(doc):
    return is_deleted(doc) and FOREGROUND in doc["metadata"].get("finalizers", ())
