"""Spans in OTLP's JSON, for tests."""

import json


def span(trace, id_, began, ended=None, parent=None, error=None, name="work", **attributes):
    """Ids are numbers and times are seconds. `__` in an attribute's name stands for a dot."""
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{id_:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(int(began * 1e9)),
        "endTimeUnixNano": str(int((ended or began + 0.5) * 1e9)),
        "status": {"code": 2, "message": error} if error else {},
        "attributes": _attributes(attributes),
    }


def _attributes(values):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [
        {"key": key.replace("__", "."), "value": {kinds[type(value)]: value}}
        for key, value in values.items()
    ]


def chat(trace, id_, began, messages, *replies, **more):
    content = {"gen_ai__input__messages": json.dumps(messages)} if messages else {}
    if replies:
        content["gen_ai__output__messages"] = json.dumps(replies)
        content |= {"gen_ai__usage__input_tokens": 10, "gen_ai__usage__output_tokens": 2}
    about = {"gen_ai__operation__name": "chat", "gen_ai__request__model": "tiny"}
    return span(trace, id_, began, **about, **content, **more)


def tool(trace, id_, began, name, result=None, **more):
    given = {"gen_ai__tool__call__result": result} if result else {}
    about = {"gen_ai__operation__name": "execute_tool", "gen_ai__tool__name": name}
    return span(trace, id_, began, **about, **given, **more)


def agent(trace, id_, began, ended, **more):
    return span(trace, id_, began, ended, gen_ai__operation__name="invoke_agent", **more)


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def says(text):
    return {"role": "assistant", "parts": [{"type": "text", "content": text}]}


def calls(name, id_="c1", **arguments):
    part = {"type": "tool_call", "id": id_, "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [part]}


def returns(text, id_="c1"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id_, "response": text}]}


def export(spans, **resource):
    scopes = [{"spans": list(spans)}]
    return {
        "resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": scopes}]
    }
