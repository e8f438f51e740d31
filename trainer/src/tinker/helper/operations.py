"""What coevo asks of a Tinker-API server, through the official SDK."""

import math
import re
from collections.abc import Sequence
from typing import Any

import httpx
import weights
from failures import InputError, describe, is_of_request, message
from sessions import Sessions
from tinker import types

Json = dict[str, Any]

HEALTH_TIMEOUT = 10


class Server:
    def __init__(self, base_url: str, model: str, key: str | None) -> None:
        self.base_url = base_url
        self.has_key = key is not None
        self.sessions = Sessions(base_url, model, key)

    # The operations that coevo calls.

    def models(self) -> list[Json]:
        served = self.sessions.service.get_server_capabilities().supported_models
        return [model.model_dump() for model in served if model.model_name and model.sampleable is not False]

    def sample(self, state: str | None, prompt: list[int], parameters: Json) -> Json:
        with self.sessions.sampling(state) as session:
            request = session.sampling.sample(types.ModelInput.from_ints(prompt), 1, types.SamplingParams(**parameters))
            response = request.result()
        [sequence] = response.sequences
        return {
            "tokens": sequence.tokens,
            "logprobs": finite(sequence.logprobs or []),
            "has_stopped": sequence.stop_reason == "stop",
            "cached_tokens": response.prompt_cache_hit_tokens,
        }

    def score(self, state: str | None, tokens: list[int]) -> list[float | None]:
        with self.sessions.sampling(state) as session:
            logprobs = session.sampling.compute_logprobs(types.ModelInput.from_ints(tokens)).result()
        # Nothing predicts the first token. The hosted service gives `None` for it, and SkyRL leaves it out.
        return [None, *finite(logprobs[1 - len(tokens) :])]

    def create(self, rank: int, seed: int, layers: dict[str, bool]) -> str:
        with self.sessions.new_session() as session:
            try:
                session.training = session.service.create_lora_training_client(
                    self.sessions.model, rank, seed, **layers
                )
            except Exception as error:
                if not is_of_request(error):
                    raise
                hint = "start a new run with another `lora_rank` or `lora_targets`, or give the server more room"
                raise InputError(f"{self.base_url} cannot make the adapter: {message(error)}", hint) from None
        return str(session.training.model_id)

    def restore(self, state: str, with_optimiser: bool) -> str:
        return str(self.sessions.restore(state, with_optimiser).training.model_id)

    def train(self, run: str, data: list[Json], adam: Json) -> Json:
        """One update. The server adds up the gradients of several calls, so each loss function gets a call."""
        indices_by_loss: dict[str, list[int]] = {}
        for index, sequence in enumerate(data):
            indices_by_loss.setdefault(sequence["loss"], []).append(index)
        with self.sessions.closing_on_failure(self.sessions.of_run(run)) as session:
            passes = []
            for loss, indices in indices_by_loss.items():
                batch = [datum(data[index]) for index in indices]
                passes.append(session.training.forward_backward(batch, loss, data[indices[0]]["config"]))
            update = session.training.optim_step(types.AdamParams(**adam))
            logprobs = {}
            for indices, result in zip(indices_by_loss.values(), passes, strict=True):
                for index, output in zip(indices, result.result().loss_fn_outputs, strict=True):
                    logprobs[index] = finite(output["logprobs"].data)
            metrics = update.result().metrics or {}
        norm = next((value for name, value in metrics.items() if re.search("grad_(norm|l2)", name)), None)
        return {
            "logprobs": [logprobs[index] for index in range(len(data))],
            "metrics": {"gradient_norm": finite([norm])[0], "learning_rate": metrics.get("skyrl.ai/learning_rate")},
            "is_gradient_finite": norm is None or math.isfinite(norm),
        }

    def save(self, run: str, name: str) -> str:
        with self.sessions.closing_on_failure(self.sessions.of_run(run)) as session:
            state = str(session.training.save_state(name).result().path)
            self.sessions.start_sampling(session, state)
        return state

    def discard(self, run: str) -> None:
        self.sessions.close(self.sessions.of_run(run))

    def has_state(self, state: str) -> bool:
        return state in self.sessions.checkpoints_beside(state)

    def check_state(self, state: str) -> None:
        self.sessions.check_state(state)

    def release(self, state: str) -> None:
        for session in list(self.sessions.open):
            if session.state == state:
                self.sessions.close(session)
        # Beside the state there may be weights for sampling, which a killed helper has left.
        for path in self.sessions.checkpoints_beside(state):
            self.sessions.delete(path)

    def download(self, state: str, folder: str) -> None:
        weights.download(self.sessions, state, folder)

    # What the helper itself asks.

    def why_away(self) -> str | None:
        """Why the server cannot be reached just now, if it cannot. This sends no key."""
        try:
            response = httpx.get(f"{self.base_url}/api/v1/healthz", timeout=HEALTH_TIMEOUT)
        except Exception as error:
            return str(error) or type(error).__name__
        return f"status {response.status_code}" if response.is_server_error else None

    def describe(self, error: BaseException) -> Json:
        return describe(error, self.base_url, self.has_key)

    def close(self, seconds: float) -> None:
        self.sessions.close_all(seconds)


def finite(values: Sequence[float | None]) -> list[float | None]:
    """JSON has no number for an infinity or a NaN."""
    return [value if value is not None and math.isfinite(value) else None for value in values]


def datum(sequence: Json) -> Any:
    tokens = sequence["tokens"]
    inputs = {name: types.TensorData(values, "float32") for name, values in sequence["inputs"].items()}
    inputs["target_tokens"] = types.TensorData(tokens[1:], "int64")
    return types.Datum(model_input=types.ModelInput.from_ints(tokens[:-1]), loss_fn_inputs=inputs)
