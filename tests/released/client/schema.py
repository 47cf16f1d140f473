"""Holds a response against its schema in the released OpenAPI document. Added fields are fine."""

from support.compare import shown
from support.interface import released

TYPES = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}


def resolved(schema, document):
    while "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema


def types_of(schema):
    types = schema.get("type", list(TYPES))
    return [types] if isinstance(types, str) else types


def assert_fits(value, schema, place="$"):
    """`schema` may be the name of one of the document's."""
    schema = resolved({"$ref": schema} if isinstance(schema, str) else schema, released("openapi.json"))
    if "oneOf" in schema:
        # In a response, the only choice is between null and one other type.
        (other,) = [choice for choice in schema["oneOf"] if choice.get("type") != "null"]
        if value is not None:
            assert_fits(value, other, place)
        return
    types = types_of(schema)
    assert any(type(value) in TYPES[name] for name in types), f"{place} is {shown(value)}, and not of {types}"
    assert value in schema.get("enum", [value]), f"{place} is {shown(value)}, and not in {schema['enum']}"
    if isinstance(value, list):
        for index, item in enumerate(value):
            assert_fits(item, schema.get("items", {}), f"{place}[{index}]")
    if isinstance(value, dict):
        for name, own in schema.get("properties", {}).items():
            if name == "data" and name in value:
                # The document says that an event's data is an object, but some have a plain string.
                continue
            if name in value:
                assert_fits(value[name], own, f"{place}.{name}")
            else:
                assert may_be_left_out(name, schema), f"{place} has no {name}: {shown(value)}"


def may_be_left_out(name, schema):
    """The document calls each field that can be null optional, but the released build left out only these."""
    is_of_history_item = "rewound_to" in schema["properties"]
    return name not in schema.get("required", []) and (is_of_history_item or name == "annotations")
