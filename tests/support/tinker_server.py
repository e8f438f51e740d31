"""A scripted server of the Tinker API on loopback. It adds up its losses, as the API's documentation says.

Its model gives each token a probability that does not depend on the tokens before it. A script writes its replies.
"""

import io
import itertools
import json
import tarfile
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
from safetensors.numpy import save
from tinker.proto import tinker_public_pb2 as proto
from tinker_task import MODEL, TINY_QWEN3
from tokenizers import Tokenizer

Json = dict[str, Any]
TOKENIZER = Tokenizer.from_file(str(TINY_QWEN3 / "tokenizer.json"))
VOCABULARY = TOKENIZER.get_vocab_size()
TIME = "2026-01-01T00:00:00Z"


class Failure(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = detail


@dataclass(frozen=True)
class Weights:
    logits: Any = field(default_factory=lambda: np.zeros(VOCABULARY))
    momentum: Any = 0.0
    updates: int = 0

    def logprobs(self, tokens: Any) -> Any:
        return (self.logits - np.log(np.exp(self.logits).sum()))[tokens].astype(np.float32)


@dataclass
class Run:
    weights: Weights = field(default_factory=Weights)
    gradient: Any = 0.0
    loss: float = 0.0
    data: list[Json] = field(default_factory=list)


def note(prompt: str, seed: int, weights: Weights) -> str:
    """A reply that depends on the weights, and that goes on after the task's stops."""
    return f" {zlib.crc32(weights.logits.tobytes(), seed) % 1000}. and so"


class TinkerServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: Callable[[str, int, Weights], str] = note
        # It is called with each request's route, before and after the work. It may wait, or raise a `Failure`.
        self.before: Callable[[str], None] = lambda route: None
        self.after: Callable[[str], None] = lambda route: None
        self.context = 100_000
        # Like SkyRL, it then samples weights only while their run is loaded, and gives a shorter path for them.
        self.samples_from_runs = False
        # How weights can be downloaded: as "files", as an "archive", or not at all.
        self.export: str | None = "files"

        self.lock = threading.Lock()
        self.numbers = itertools.count()
        self.runs: dict[str, Run] = {}
        self.checkpoints: dict[str, Weights] = {}
        self.samplers: dict[str, str | None] = {}
        self.futures: dict[str, Json | bytes] = {}

        self.keys: dict[str, set[str | None]] = {}
        self.routes: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        self.most_runs = 0
        self.samples: list[Json] = []
        # The runs that were updated by a step and not by the probe, as they were just before.
        self.updated: list[Run] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method: str, route: str, parts: list[str], body: bytes) -> Json | bytes:
        if route == "forward_backward":
            return self._future(self._forward_backward(proto.ForwardBackwardRequest.FromString(body)))
        if route == "training_runs":
            return self._checkpoints(method, parts[1], parts[3:])
        if route == "download":
            return self._download(parts)
        if not hasattr(self, f"on_{route}"):
            raise Failure(404, "Not Found")
        answer: Json | bytes = getattr(self, f"on_{route}")(json.loads(body or "{}"))
        return answer

    def on_healthz(self, request: Json) -> Json:
        return {"status": "ok"}

    def on_client(self, request: Json) -> Json:
        return {}

    def on_get_server_capabilities(self, request: Json) -> Json:
        return {"supported_models": [{"model_name": MODEL, "max_context_length": self.context}]}

    def on_create_session(self, request: Json) -> Json:
        return {"session_id": self._name("session")}

    def on_retrieve_future(self, request: Json) -> Json | bytes:
        return self.futures[request["request_id"]]

    def on_create_model(self, request: Json) -> Json:
        if request["lora_config"]["rank"] > 32:
            raise Failure(400, "the rank is too high")
        name = self._name("run")
        self.runs[name] = Run()
        self.most_runs = max(self.most_runs, len(self.runs))
        return self._future({"model_id": name})

    def on_unload_model(self, request: Json) -> Json:
        self.runs.pop(request["model_id"], None)
        return {}

    def on_weights_info(self, request: Json) -> Json:
        self._checkpoint(request["tinker_path"])
        return {"base_model": MODEL, "is_lora": True, "lora_rank": 8}

    def on_load_weights(self, request: Json) -> Json:
        weights = self._checkpoint(request["path"])
        self._run(request["model_id"]).weights = weights if request["optimizer"] else replace(weights, momentum=0.0)
        return self._future({})

    def on_save_weights(self, request: Json) -> Json:
        return self._save(request, "weights")

    def on_save_weights_for_sampler(self, request: Json) -> Json:
        future = self._save(request, "sampler_weights")
        if self.samples_from_runs:
            return self._future({"path": f"tinker://{request['model_id']}/{request['path']}"})
        return future

    def on_save_weights_external(self, request: Json) -> Json:
        if self.export != "files":
            raise Failure(404, "Not Found")
        return self._save(request, "external_weights")

    def on_optim_step(self, request: Json) -> Json:
        run = self._run(request["model_id"])
        rate = request["adam_params"]["learning_rate"]
        if rate > 1e-9:
            self.updated.append(run)
        momentum = 0.9 * run.weights.momentum + run.gradient
        weights = Weights(run.weights.logits - 100 * rate * momentum, momentum, run.weights.updates + 1)
        self.runs[request["model_id"]] = Run(weights)
        return self._future({"metrics": {"grad_norm": float(np.linalg.norm(run.gradient))}})

    def on_create_sampling_session(self, request: Json) -> Json:
        name = self._name("sampler")
        self.samplers[name] = request.get("model_path")
        return {"sampling_session_id": name}

    def on_asample(self, request: Json) -> Json:
        weights = Weights()
        if path := self.samplers[request["sampling_session_id"]]:
            weights = self._run(path.split("/")[2]).weights if self.samples_from_runs else self._checkpoint(path)
        prompt = request["prompt"]["chunks"][0]["tokens"]
        parameters = request["sampling_params"]
        response = proto.SampleResponse()
        if request.get("prompt_logprobs"):
            tokens = [0]
            response.prompt_logprobs = np.append(np.nan, weights.logprobs(prompt[1:])).astype(np.float32).tobytes()
        else:
            text = TOKENIZER.decode(prompt, skip_special_tokens=False)
            self.samples.append({**parameters, "prompt": text, "updates": weights.updates if path else None})
            tokens = TOKENIZER.encode(self.script(text, parameters["seed"], weights)).ids + parameters["stop"][:1]
        drawn = tokens[: parameters["max_tokens"]]
        sequence = response.sequences.add()
        sequence.stop_reason = proto.STOP_REASON_STOP if drawn == tokens else proto.STOP_REASON_LENGTH
        sequence.tokens = np.array(drawn, np.int32).tobytes()
        sequence.logprobs = weights.logprobs(drawn).tobytes()
        self.tokens.update(input_tokens=len(prompt), output_tokens=len(drawn))
        return {**self._future(response.SerializeToString()), "sample_sequence_ids": [self._name("sequence")]}

    def _forward_backward(self, request: Any) -> bytes:
        run = self._run(request.model_id)
        outputs = []
        for datum in request.data:
            inputs = {name: np.frombuffer(tensor.dense, np.float32) for name, tensor in datum.loss_fn_inputs.items()}
            targets = np.frombuffer(datum.loss_fn_inputs["target_tokens"].dense, np.int64)
            logprobs = run.weights.logprobs(targets)
            if request.loss_fn == "cross_entropy":
                assert set(inputs) == {"target_tokens", "weights"}
                factors = inputs["weights"]
                slopes = -factors
                run.loss += float(-factors @ logprobs)
            else:
                assert request.loss_fn == "ppo" and set(inputs) == {"target_tokens", "logprobs", "advantages"}
                factors = inputs["advantages"]
                ratios = np.exp(logprobs - inputs["logprobs"])
                limits = [request.loss_fn_config[f"clip_{end}_threshold"] for end in ["low", "high"]]
                clipped = np.clip(ratios, *limits) * factors
                slopes = np.where(ratios * factors <= clipped, -ratios * factors, 0)
                run.loss -= float(np.minimum(ratios * factors, clipped).sum())
            probabilities = np.exp(run.weights.logprobs(np.arange(VOCABULARY)))
            run.gradient += np.bincount(targets, slopes, VOCABULARY) - slopes.sum() * probabilities
            trained = TOKENIZER.decode(targets[factors != 0].tolist(), skip_special_tokens=False)
            run.data.append({"loss": request.loss_fn, "config": dict(request.loss_fn_config), "trained": trained})
            self.tokens.update(trained_tokens=len(targets))
            outputs.append(logprobs.tobytes())
        response = proto.ForwardBackwardOutput()
        record = response.loss_fn_outputs.add(num_datums=len(outputs))
        offsets = np.cumsum([0, *map(len, outputs)], dtype=np.int64).tobytes()
        tensor = proto.BatchedTensor(data=b"".join(outputs), offsets=offsets, dtype=proto.DTYPE_FLOAT32)
        record.fields["logprobs"].CopyFrom(tensor)
        return bytes(response.SerializeToString())

    def _checkpoints(self, method: str, run: str, parts: list[str]) -> Json:
        if method == "DELETE":
            path = f"tinker://{run}/{'/'.join(parts)}"
            self._checkpoint(path)
            del self.checkpoints[path]
            return {}
        if not parts:
            paths = [path for path in self.checkpoints if path.startswith(f"tinker://{run}/")]
            listed = {"checkpoint_id": "", "checkpoint_type": "training", "time": TIME}
            return {"checkpoints": [{**listed, "tinker_path": path} for path in paths]}
        if parts[-1] == "external_weights_urls":
            return {"urls": {name: f"{self.url}/download/{run}/{name}" for name in self._files(run)}, "expires": TIME}
        if self.export == "archive":
            return {"url": f"{self.url}/download/{run}/archive", "expires": TIME}
        raise Failure(403, "downloads are turned off")

    def _files(self, run: str) -> dict[str, bytes]:
        tensors = {"base_model.model.layers.0.q_proj.lora_A.weight": self._run(run).weights.logits}
        return {"adapter_config.json": b'{"r": 8, "target_modules": null}', "adapter_model.safetensors": save(tensors)}

    def _download(self, parts: list[str]) -> bytes:
        _, run, name = parts
        files = self._files(run)
        if name in files:
            return files[name]
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for name, data in {**files, "../outside": b""}.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return content.getvalue()

    def _name(self, kind: str) -> str:
        return f"{kind}-{next(self.numbers)}"

    def _future(self, result: Json | bytes) -> Json:
        name = self._name("future")
        self.futures[name] = result
        return {"request_id": name}

    def _run(self, name: str) -> Run:
        if name not in self.runs:
            raise Failure(400, f"{name} is not loaded")
        return self.runs[name]

    def _checkpoint(self, path: str) -> Weights:
        if path not in self.checkpoints:
            raise Failure(404, f"there is no {path}")
        return self.checkpoints[path]

    def _save(self, request: Json, kind: str) -> Json:
        path = f"tinker://{request['model_id']}/{kind}/{request['path']}"
        self.checkpoints[path] = self._run(request["model_id"]).weights
        return self._future({"path": path})


class _Handler(BaseHTTPRequestHandler):
    server: TinkerServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle_one(self) -> None:
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        parts = self.path.split("?")[0].removeprefix("/api/v1").strip("/").split("/")
        route = parts[0]
        status = 200
        try:
            server.before(route)
            with server.lock:
                server.routes[route] += 1
                server.keys.setdefault(route, set()).add(self.headers["X-API-Key"])
                answer = server.answer(self.command, route, parts, body)
            server.after(route)
        except Failure as failure:
            status = failure.status
            answer = {"detail": failure.detail}
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/x-protobuf" if content is answer else "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_DELETE = handle_one
