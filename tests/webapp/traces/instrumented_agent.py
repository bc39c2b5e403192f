"""An agent with OpenAI's client, which runs once under each instrumentation that it is given."""

import sys
from contextlib import nullcontext

from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor as GenAI
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

ADD = {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}
SYSTEM, QUESTION = "Use the tool.", "What is 1 plus 1?"


def with_chat(client):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": ADD}]
    while True:
        answer = client.chat.completions.create(model="tiny", messages=messages, tools=tools)
        messages.append(reply := answer.choices[0].message)
        if not reply.tool_calls:
            return
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": "2"} for c in reply.tool_calls
        ]


def with_responses(client):
    items, tools = [{"role": "user", "content": QUESTION}], [{"type": "function", **ADD}]
    while True:
        answer = client.responses.create(
            model="tiny", instructions=SYSTEM, input=items, tools=tools
        )
        items += [item.model_dump(exclude_none=True) for item in answer.output]
        if not (made := [item for item in answer.output if item.type == "function_call"]):
            return
        items += [
            {"type": "function_call_output", "call_id": c.call_id, "output": "2"} for c in made
        ]


def main():
    for name in sys.argv[1:]:
        provider = TracerProvider(resource=Resource.create({"rewardlab.run": name}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        kinds = [kind for word, kind in (("genai", GenAI), ("oi", OpenInference)) if word in name]
        for kind in kinds:
            kind().instrument(tracer_provider=provider)
        root = provider.get_tracer("agent").start_as_current_span("solve")
        with root if "root" in name else nullcontext():
            (with_responses if "responses" in name else with_chat)(OpenAI())
        for kind in reversed(kinds):
            kind().uninstrument()
        provider.shutdown()


if __name__ == "__main__":
    main()
