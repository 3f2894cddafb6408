"""A scripted loopback model that answers aloud, as OpenAI's audio models do in chat completions."""

import json

from tests.support.receiver import Loopback

SAID = ("Your table", " ", "is booked.")
TRANSCRIPT = "".join(SAID)
ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


class SpokenModel(Loopback):
    finish_reason = None
    """Of a stream, which need not have one."""
    opening = ()
    """The deltas before the first that has audio."""

    def answer(self, path, headers, body):
        head, sound = {"id": "c1", "created": 1, "model": "m"}, {"id": "a1", "data": "UklGRg=="}
        if not body.get("stream"):
            audio = sound | {"expires_at": 1, "transcript": TRANSCRIPT}
            message = {"role": "assistant", "content": None, "audio": audio}
            return 200, head | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        pieces = [*({"transcript": words} for words in SAID), sound, {"expires_at": 1}]
        deltas = [*self.opening, *({"content": None, "audio": piece} for piece in pieces)]
        deltas[0] = deltas[0] | {"role": "assistant"}
        choices = [{"index": 0, "delta": delta} for delta in deltas]
        choices[-1]["finish_reason"] = self.finish_reason
        chunks = [json.dumps(head | {"choices": [choice]}) for choice in choices]
        return 200, ("text/event-stream", [f"data: {each}\n\n".encode() for each in (*chunks, "[DONE]")])
