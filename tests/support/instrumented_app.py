"""An application traced by a real OpenTelemetry instrumentation: python instrumented_app.py NAME

One trace has a retrieval, a tool call and two requests to OPENAI_BASE_URL. A second trace has one request. The exporter
reads its URL and headers from the standard OTEL variables.
"""

import sys
from importlib import import_module

from openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

MODULES = {
    "genai": "opentelemetry.instrumentation.genai.openai",
    "openinference": "openinference.instrumentation.openai",
    "openllmetry": "opentelemetry.instrumentation.openai",
}


def main(name):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    import_module(MODULES[name]).OpenAIInstrumentor().instrument(tracer_provider=provider)
    tracer, create_completion = trace.get_tracer("shop"), OpenAI().chat.completions.create
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "こんにちは"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Where is order A18? Write to kim@example.com."},
    ]
    with tracer.start_as_current_span("POST /chat", attributes={"session.id": "s-1"}):
        retrieval_attributes = {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.documents": '[{"content": "It ships today."}]',
        }
        tracer.start_span("search", attributes=retrieval_attributes).end()
        tool_call_message = create_completion(model="shop", messages=messages).choices[0].message
        tool_result = {"role": "tool", "tool_call_id": tool_call_message.tool_calls[0].id, "content": "packed"}
        create_completion(
            model="shop", messages=[*messages, tool_call_message.model_dump(exclude_none=True), tool_result]
        )
    create_completion(model="shop", messages=[{"role": "user", "content": "保修期多久？"}])
    provider.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
