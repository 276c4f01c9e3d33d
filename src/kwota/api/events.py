"""News of a stored object, for the engine and for the pod scheduler."""

import msgspec

from kwota.api.meta import Object


class Observed(msgspec.Struct, frozen=True):
    """The store holds this object, new or changed by someone else."""

    obj: Object


class Deleted(msgspec.Struct, frozen=True):
    """The store no longer holds this object."""

    obj: Object
