"""The parts of benchmarks.speed that run in an environment or a process of their own. Each prints one line of JSON."""

import json
import os
import statistics
import sys
import threading
import time
import timeit
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ANSWER = "Your order ships today, and should arrive within three working days. " * 16
MESSAGES = [{"role": "user", "content": "Where is my order?"}]
CALLS = 200


def encode(path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = [json.loads(line)["response"] for line in Path(path).read_text().splitlines()]
    model.encode(texts[:8])
    began = time.perf_counter()
    model.encode(texts)
    return len(texts) / (time.perf_counter() - began)


class Model(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}
        reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "gpt-4o-mini", "choices": [choice]}
        embeddings = {"object": "list", "model": "e", "data": [{"index": 0, "embedding": [1.0] * 1536}]}
        body = json.dumps(embeddings if self.path.endswith("embeddings") else reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def new_client():
    import openai

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ |= {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "unused", "NO_PROXY": "127.0.0.1"}
    return openai.OpenAI()


def added(call, count=CALLS):
    """Milliseconds beyond a plain call, by turns with one."""
    plain, differences = completing(new_client()), []
    for _ in range(count):
        differences.append(timeit.timeit(call, number=1) - timeit.timeit(plain, number=1))
    return 1e3 * statistics.median(differences)


def completing(client):
    return lambda: client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)


def keelwatch(url, key):
    from keelwatch import Monitor, TheseusWrapper

    wrapped = added(completing(Monitor(url, agent_id="wrapped", api_key=key).wrap(new_client())))
    waiting = TheseusWrapper(new_client(), url=url, api_key=key, agent_id="waiting", answer_probes=False)
    return {"added": wrapped, "waiting": added(lambda: waiting.chat("Where is my order?"), 30)}


def ct_toolkit(folder):
    # It writes keys and caches under the home and working folders, and LiteLLM would fetch a price list.
    os.environ |= {"HOME": folder, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    os.chdir(folder)
    from ct_toolkit import TheseusWrapper, WrapperConfig

    wrapper = TheseusWrapper(new_client(), WrapperConfig(vault_path="vault.db"))
    return {"added": added(lambda: wrapper.chat("Where is my order?", model="gpt-4o-mini"))}


if __name__ == "__main__":
    baseline = {each.__name__: each for each in (encode, keelwatch, ct_toolkit)}[sys.argv[1]]
    print(json.dumps(baseline(*sys.argv[2:])))
