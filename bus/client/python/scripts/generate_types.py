"""Prints the module writ.types, with a TypedDict for each schema that the client uses.

Usage: generate_types.py OPENAPI_FILE
"""

import json
import keyword
import sys
from pathlib import Path
from typing import Any

type Schema = dict[str, Any]

ROOT_SCHEMA_NAMES = [
    "ApproveResponse",
    "Inbox",
    "Intent",
    "Operation",
    "OperationEvent",
    "Revocation",
    "TokenResponse",
    "ToolStatusList",
    "WorkerBatch",
    "WorkerRegistration",
    "WorkerResult",
    "WorkerSession",
]
SCALAR_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
HEADER = '''"""The types of writ's HTTP API. Generated from docs/openapi.json by `make generate`; do not edit."""

from typing import Any, Literal, NotRequired, TypedDict
'''


def format_type(schema: Schema, referenced_names: list[str]) -> str:
    """Returns the annotation for schema, and appends the names of the schemas that it references to referenced_names."""
    match schema:
        case {"$ref": reference}:
            referenced_names.append(reference.rpartition("/")[2])
            return referenced_names[-1]
        case {"anyOf": alternatives}:
            return " | ".join(format_type(alternative, referenced_names) for alternative in alternatives)
        case {"enum": values}:
            return f"Literal{values!r}"
        case {"type": "array"}:
            return f"list[{format_type(schema['items'], referenced_names)}]"
        case {"type": "object"} if "properties" not in schema:
            return f"dict[str, {format_type(schema.get('additionalProperties') or {}, referenced_names)}]"
        case {"type": str(type_name)} if type_name in SCALAR_TYPES:
            return SCALAR_TYPES[type_name]
    if schema.keys() - {"description"}:
        raise ValueError(f"unsupported schema {schema}: expected a reference, a union, an enum, an array, a map or a scalar")
    return "Any"


def format_definition(name: str, schema: Schema, referenced_names: list[str]) -> str:
    """Returns the Python definition of the schema called name."""
    if "properties" not in schema:
        return f"type {name} = {format_type(schema, referenced_names)}"
    annotations = {}
    for member, member_schema in schema["properties"].items():
        annotation = format_type(member_schema, referenced_names)
        if "$ref" in json.dumps(member_schema):
            annotation = repr(annotation)  # The referenced type may be defined later.
        annotations[member] = annotation if member in schema.get("required", []) else f"NotRequired[{annotation}]"
    if any(keyword.iskeyword(member) for member in annotations):
        members = "".join(f"{member!r}: {annotation}," for member, annotation in annotations.items())
        return f"{name} = TypedDict({name!r}, {{{members}}})"
    return f"class {name}(TypedDict):" + "".join(f"\n    {member}: {annotation}" for member, annotation in annotations.items())


def main() -> None:
    schemas = json.loads(Path(sys.argv[1]).read_bytes())["components"]["schemas"]
    definitions: dict[str, str] = {}
    pending_names = list(ROOT_SCHEMA_NAMES)
    while pending_names:
        if (name := pending_names.pop()) not in definitions:
            definitions[name] = format_definition(name, schemas[name], pending_names)
    print(HEADER, *(definitions[name] for name in sorted(definitions)), sep="\n")


if __name__ == "__main__":
    main()
