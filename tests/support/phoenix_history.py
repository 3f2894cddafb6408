"""Puts an app's spans through Phoenix's own database and query, and writes the reply that its client would get.

    python -m tests.support.traced_history FOLDER --spans
    python -P tests/support/phoenix_history.py FOLDER/spans.pb tests/producers/history/phoenix_reply.json

The second command needs the package `arize-phoenix`, which is too large for the tests' environment.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from phoenix.db.engines import create_engine
from phoenix.db.insertion.span import insert_span
from phoenix.trace.dsl import SpanQuery
from phoenix.trace.otel import decode_otlp_span
from phoenix.utilities.json import encode_df_as_json_string
from sqlalchemy.ext.asyncio import AsyncSession


async def reply_for(export, engine):
    async with AsyncSession(engine) as session:
        for span in (span for each in export.resource_spans for scope in each.scope_spans for span in scope.spans):
            await insert_span(session, decode_otlp_span(span), "default")
        frame = await session.run_sync(SpanQuery(), project_name="default")
    await engine.dispose()
    # A traceback names the folders of the machine that it was made on.
    for event in (event for events in frame["events"] for event in events):
        event["attributes"].pop("exception.stacktrace", None)
    return json.loads(encode_df_as_json_string(frame))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        spans = ExportTraceServiceRequest.FromString(Path(sys.argv[1]).read_bytes())
        reply = asyncio.run(reply_for(spans, create_engine(f"sqlite:///{folder}/phoenix.db")))
    Path(sys.argv[2]).write_text(json.dumps(reply, ensure_ascii=False) + "\n", encoding="utf-8")
