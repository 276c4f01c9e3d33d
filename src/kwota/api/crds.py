"""The CustomResourceDefinitions, generated from the types. v1beta1 is stated as its differences from v1beta2."""

from kwota.api.conversion import OLD_STOP_WORDS, PRIORITY_SOURCES, RENAMED, RETIRED
from kwota.api.kinds import ALL_KINDS, GROUP, Column, CustomKind
from kwota.api.schema import OPAQUE, Schema, schema_of
from kwota.api.unstructured import Doc


def crds(conversion_client_config: Doc) -> list[Doc]:
    """All the definitions. The argument is the `clientConfig` at which `conversion.convert` is served."""
    return [_definition(kind, conversion_client_config) for kind in ALL_KINDS.values()]


def version_schema(kind: CustomKind, version: str) -> Schema:
    schema = schema_of(kind.type)
    schema["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    schema["required"].remove("metadata")
    if not schema["required"]:
        del schema["required"]
    if version == "v1beta1":
        _make_v1beta1(kind.kind, schema)
    return schema


def _definition(kind: CustomKind, client_config: Doc) -> Doc:
    webhook = {"clientConfig": client_config, "conversionReviewVersions": ["v1"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.kind,
                "listKind": f"{kind.kind}List",
                "plural": kind.plural,
                "singular": kind.kind.lower(),
                "shortNames": list(kind.short_names),
            },
            "conversion": {"strategy": "Webhook", "webhook": webhook} if kind.converted else {"strategy": "None"},
            "versions": [_version(kind, name) for name in kind.versions],
        },
    }


def _version(kind: CustomKind, name: str) -> Doc:
    current = name == kind.versions[-1]
    version = {
        "name": name,
        "served": True,
        "storage": current,
        "schema": {"openAPIV3Schema": version_schema(kind, name)},
    }
    if kind.has_status:
        version["subresources"] = {"status": {}}
    if kind.columns:
        version["additionalPrinterColumns"] = [_column(column, current) for column in kind.columns]
    if current and kind.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in kind.selectable]
    if not current:
        version |= {"deprecated": True, "deprecationWarning": f"{GROUP}/v1beta1 is deprecated; use v1beta2"}
    return version


def _column(column: Column, current: bool) -> Doc:
    path = column.path if current else column.path.replace("cohortName", "cohort")
    return {"name": column.name, "type": column.type, "jsonPath": path} | ({"priority": 1} if column.wide else {})


def _make_v1beta1(kind: str, schema: Schema) -> None:
    """Fields that only v1beta2 has stay in, so that an edit in v1beta1 does not lose them."""
    if kind in RENAMED:
        section, old, new = RENAMED[kind]
        fields = _fields(schema, section)
        fields[old] = fields.pop(new)
    for path in RETIRED.get(kind, ()):
        *parents, name = path.split(".")
        _fields(schema, *parents)[name] = {OPAQUE: True, "description": "Has no effect."}
    if kind == "ClusterQueue":
        _old_cluster_queue(schema)
    elif kind == "Workload":
        _old_workload(schema)
    elif kind == "MultiKueueCluster":
        schema["properties"]["spec"] = _fields(schema, "spec")["clusterSource"]


def _old_cluster_queue(schema: Schema) -> None:
    spec = _fields(schema, "spec")
    spec["admissionChecks"] = {
        "type": "array",
        "items": _fields(schema, "spec", "admissionChecksStrategy", "admissionChecks")["name"],
        "description": "AdmissionChecks for every flavor. Replaces admissionChecksStrategy.",
    }
    del spec["admissionChecksStrategy"]["properties"]["admissionChecks"]["minItems"]
    for field, word in OLD_STOP_WORDS.items():
        spec["flavorFungibility"]["properties"][field]["enum"].append(word)


def _old_workload(schema: Schema) -> None:
    spec = _fields(schema, "spec")
    spec["priorityClassName"] = spec.pop("priorityClassRef")["properties"]["name"]
    spec["priorityClassSource"] = {"type": "string", "enum": ["", *PRIORITY_SOURCES], "default": ""}
    assignment = _fields(schema, "status", "admission", "podSetAssignments")["topologyAssignment"]
    levels = assignment["properties"]["levels"]
    domain = {
        "type": "object",
        "required": ["values", "count"],
        "properties": {"values": levels, "count": {"type": "integer", "format": "int32", "minimum": 1}},
    }
    assignment["properties"] = {"levels": levels, "domains": {"type": "array", "items": domain}}
    assignment["required"] = ["levels", "domains"]


def _fields(schema: Schema, *path: str) -> dict[str, Schema]:
    """The properties of the object at the path, or of the items of the list there."""
    for name in path:
        schema = schema["properties"][name]
        schema = schema.get("items", schema)
    fields: dict[str, Schema] = schema["properties"]
    return fields
