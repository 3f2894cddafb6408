"""Makes each stage raise on the records of one agent. The fault suite has every process import this as it starts."""

import keelwatch.stream_agents.pipeline  # noqa: F401 (it imports every stage)
from keelwatch.stream_agents.stage import Stage


def _raising(process):
    def raising(stage, batch, **more):
        if any(b'"agent_id":"raises-in-%b"' % stage.name.encode() in message.value for message in batch):
            raise KeyError("what the record says")
        return process(stage, batch, **more)

    return raising


for _stage in Stage.__subclasses__():
    _stage.process = _raising(_stage.process)
