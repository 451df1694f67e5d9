"""Stand in for a paid API: `python -m benchmarks.stand_in CONFIG`.

It answers chat completions at the address of the config's fallback, which must be on this machine,
with a TF-IDF classifier that has learnt the config's training split. It takes four characters for
a token. So it shows how a cascade works, and nothing about any real provider.
"""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import trunktune
from trunktune.answers.answer_type import askable_questions
from trunktune.config import Config
from trunktune.data.prompts import Prompts
from trunktune.runtime.process import quiet_libraries


def fit_classifier(prompts: Prompts) -> Callable[[str], str]:
    questions = list(askable_questions(prompts, "train"))
    texts = [question.conversation.messages[question.index - 1].content for question in questions]
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    pipeline = make_pipeline(make_union(words, letters), LinearSVC(random_state=0))
    pipeline.fit(texts, [question.reference for question in questions])
    svm = pipeline[-1]
    svm.coef_ = svm.coef_.copy(order="F")  # Otherwise each prediction copies all the weights.
    return cache(lambda text: str(pipeline.predict([text])[0]))


@contextmanager
def standing_in(config: Config, classify: Callable[[str], str]) -> Iterator[None]:
    """Answer at the fallback's address for as long as the block runs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            label = classify(messages[-1]["content"])
            message = {"role": "assistant", "content": label}
            prompt_tokens = sum(len(each["content"]) for each in messages) // 4
            completion = {
                "choices": [{"finish_reason": "stop", "message": message}],
                "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(label) // 4},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(completion).encode())

        def log_message(self, *arguments):
            """A line for each request would drown the benchmark's own."""

    class Server(HTTPServer):
        request_queue_size = 256

    port = urlsplit(config.evaluation.rivals[config.serving.fallback].endpoint.url).port
    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


if __name__ == "__main__":
    quiet_libraries()
    config = trunktune.load_config(sys.argv[1])
    with standing_in(config, fit_classifier(trunktune.prepare(config).prompts)):
        print("The stand-in is ready. Ctrl-C ends it.", flush=True)
        threading.Event().wait()
