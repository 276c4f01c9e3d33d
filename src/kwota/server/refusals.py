"""Why a question gets no answer. The texts are for whoever asked, so none names what they may not read."""

from kwota.errors import KwotaError


class NotAllowed(KwotaError):
    pass


class NotStored(KwotaError):
    pass


class JobRefused(KwotaError):
    """As the webhooks would refuse it."""


# The same whether the namespace exists or not.
NOT_IN_THAT_NAMESPACE = "you may not list Workloads in that namespace"
NOT_IN_ANY_NAMESPACE = "you may not list Workloads in any namespace"
