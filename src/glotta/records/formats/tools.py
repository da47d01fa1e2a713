"""Parses tools and calls to them into the form that transformers' chat templates take."""

from typing import Any

from glotta.records.formats import shapes
from glotta.records.formats.fields import Fault, Fields, as_list, as_object, as_text, check_nested, unpacked
from glotta.records.types import Message

Tool = dict[str, Any]


def tools_of(fields: Fields) -> list[Tool] | None:
    tools = []
    for item in _objects(_first_filled(fields, shapes.TOOLS), '"tools"'):
        function = {
            "parameters" if key in shapes.PARAMETERS else key: unpacked(value) if key in shapes.PARAMETERS else value
            for key, value in _function(item, "a tool").items()
            if value is not None
        }
        check_nested(function, '"tools"')
        tools.append({"type": "function", "function": _without_nulls(function)})
    return tools or None


def calls_of(value: Any, name: str) -> list[dict[str, Any]]:
    calls = []
    for item in _objects(value, name):
        function = _function(item, f"a call in {name}")
        if not isinstance(arguments := unpacked(_first_filled(function, shapes.ARGUMENTS) or {}), dict):
            raise Fault(f"the arguments of a call in {name} are not a JSON object")
        call = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
        id_ = next((item[key] for key in shapes.CALL_ID if item.get(key) is not None), None)
        calls.append(call if id_ is None else {"id": id_, **call})
    return calls


def drop_foreign_arguments(messages: list[Message], tools: list[Tool] | None) -> None:
    """Removes null arguments that a call's tool does not declare: a table gives each call those of all the others."""
    declared = {tool["function"]["name"]: _parameter_names(tool["function"]) for tool in tools or []}
    for message in messages:
        for function in (call["function"] for call in message.get("tool_calls", [])):
            if (names := declared.get(function["name"])) is not None:
                given = function["arguments"].items()
                function["arguments"] = {key: value for key, value in given if value is not None or key in names}


def _parameter_names(function: Fields) -> Fields:
    parameters = function.get("parameters")
    names = parameters.get("properties", parameters) if isinstance(parameters, dict) else {}
    return names if isinstance(names, dict) else {}


def _objects(value: Any, name: str) -> list[Fields]:
    value = unpacked(value) or []
    items = [unpacked(item) for item in ([value] if isinstance(value, dict) else as_list(value, name))]
    if not all(isinstance(item, dict) for item in items):
        raise Fault(f"{name} is not a list of objects")
    return items


def _function(item: Fields, name: str) -> Fields:
    """Returns what is inside {"type": "function", "function": ...}, whether or not that wrapping is there."""
    function = unpacked(item.get("function")) or {key: value for key, value in item.items() if key != "type"}
    function = as_object(function, f'"function" in {name}')
    return function | {"name": as_text(function.get("name"), f'"name" in {name}')}


def _first_filled(fields: Fields, keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(fields.get, keys)), None)


def _without_nulls(schema: Any) -> Any:
    """Returns the schema without the nulls that a table has filled in. Only a default or a constant may be null."""
    if not isinstance(schema, dict):
        return [_without_nulls(item) for item in schema] if isinstance(schema, list) else schema
    return {
        key: item if key in ("default", "const") else _without_nulls(item)
        for key, item in schema.items()
        if item is not None or key in ("default", "const")
    }
