"""Writes src/kwota/builtin_fields.json from the models of a Kubernetes release: python -m tools.kubernetes_fields"""

import json
from pathlib import Path

from lightkube.models.batch_v1 import JobSpec
from msgspec import inspect as info

TABLE = Path(__file__).parents[1] / "src/kwota/builtin_fields.json"
PLAIN_FORMS = {info.StrType: "text", info.IntType: "integer", info.BoolType: "boolean", info.DictType: "mapping"}


def forms_of(shape: info.Type, models: dict[str, object]) -> list[dict[str, object]]:
    """Adds each model that it meets to `models`. No form at all means that any value will do."""
    if isinstance(shape, info.UnionType):
        return [form for choice in shape.types for form in forms_of(choice, models)]
    if isinstance(shape, info.ListType):
        return [{"form": "list", "items": forms_of(shape.item_type, models)}]
    if isinstance(shape, info.StructType):
        models[shape.cls.__name__] = {
            "fields": {field.encode_name: forms_of(field.type, models) for field in shape.fields},
            "required": [field.encode_name for field in shape.fields if field.required],
        }
        return [{"form": "mapping", "model": shape.cls.__name__}]
    return [{"form": PLAIN_FORMS[type(shape)]}] if type(shape) in PLAIN_FORMS else []


def table() -> str:
    models: dict[str, object] = {}
    forms_of(info.type_info(JobSpec), models)
    lines = [f'"{name}":{json.dumps(model, separators=(",", ":"))}' for name, model in sorted(models.items())]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table())
