"""Makes each stage raise on the records of one agent. The fault suite has every process import this as it starts."""

from keelwatch.stream_agents.pipeline import _STAGES


def _raising(process):
    def raising(stage, batch, **more):
        if any(b'"agent_id":"raises-in-%b"' % stage.name.encode() in message.value for message in batch):
            raise KeyError("what the record says")
        return process(stage, batch, **more)

    return raising


for _stage in _STAGES.values():
    _stage.process = _raising(_stage.process)
