"""A sitecustomize that makes the seal stage hang for good on an event of the agent "hangs"."""

import threading

from keelwatch.stream_agents.stages.seal.stage import SealStage

_process = SealStage.process


def _hanging(self, batch):
    if any(b'"agent_id":"hangs"' in message.value for message in batch):
        threading.Event().wait()
    return _process(self, batch)


SealStage.process = _hanging
