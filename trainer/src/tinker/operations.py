"""What coevo asks of a Tinker-API server, through the official SDK.

A training run on the server is updated at most once. After it is saved, it only serves samples of that state. SkyRL
needs this: it samples a state only while the run that saved it is loaded, and does so with that run's own weights.
"""

import json
import logging
import math
import re
import shutil
import tarfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import tinker
from tinker import types

Json = dict[str, Any]

# The SDK needs a key of this form, also for a server that has none.
NO_KEY = "tml-none"
CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
# The seconds after which the hosted service deletes weights that a killed helper has left.
LIFETIME = 7 * 24 * 3600
HEALTH_TIMEOUT = 10
DOWNLOAD_TIMEOUT = 300
TOO_LONG = re.compile(r"context (length|window)|maximum (model|sequence) length|too long", re.IGNORECASE)

# It would call the only download that SkyRL has deprecated, each time.
logging.getLogger("tinker.lib.public_interfaces.rest_client").setLevel(logging.CRITICAL)


class MissingState(Exception):
    pass


@dataclass(eq=False)
class Session:
    """A session on the server, with one training run or with the base model. Closing it frees that run."""

    service: Any
    training: Any = None
    # The saved state that the run equals. It is `None` for the base model, and while the run is trained.
    state: str | None = None
    sampling: Any = None
    sampler_weights: str | None = None
    # A session that has failed takes no new request, but those under way may yet succeed.
    has_failed: bool = False


class Server:
    def __init__(self, base_url: str, model: str, key: str | None) -> None:
        self.base_url = base_url
        self.model = model
        self.key = key or NO_KEY
        self.service = self._new_service()
        self.sessions: list[Session] = []
        # Held while a session is made ready to sample, so that a state is restored once.
        self.preparing = threading.Lock()

    # The operations that coevo calls.

    def models(self) -> list[Json]:
        served = self.service.get_server_capabilities().supported_models
        return [{"name": model.model_name or "", "context": model.max_context_length} for model in served]

    def sample(self, state: str | None, prompt: list[int], parameters: Json) -> Json:
        with self._sampling(state) as session:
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
        with self._sampling(state) as session:
            logprobs = session.sampling.compute_logprobs(types.ModelInput.from_ints(tokens)).result()
        # Nothing predicts the first token. The hosted service gives `None` for it, and SkyRL leaves it out.
        return [None, *finite(logprobs[1 - len(tokens) :])]

    def create(self, rank: int, seed: int, layers: dict[str, bool]) -> str:
        with self._new_session() as session:
            session.training = session.service.create_lora_training_client(self.model, rank, seed, **layers)
        return str(session.training.model_id)

    def restore(self, state: str, with_optimiser: bool) -> str:
        self.check_state(state)
        with self._new_session() as session:
            if with_optimiser:
                session.training = session.service.create_training_client_from_state_with_optimizer(state)
            else:
                session.training = session.service.create_training_client_from_state(state)
        return str(session.training.model_id)

    def train(self, run: str, data: list[Json], adam: Json) -> Json:
        """One update. The server adds up the gradients of several calls, so each loss function gets a call."""
        indices_by_loss: dict[str, list[int]] = {}
        for index, sequence in enumerate(data):
            indices_by_loss.setdefault(sequence["loss"], []).append(index)
        with self._closing_on_failure(self._session_of(run)) as session:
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
            "gradient_norm": finite([norm])[0],
            "is_gradient_finite": norm is None or math.isfinite(norm),
        }

    def save(self, run: str, name: str) -> str:
        with self._closing_on_failure(self._session_of(run)) as session:
            state = session.state = str(session.training.save_state(name).result().path)
        return state

    def discard(self, run: str) -> None:
        self._close(self._session_of(run))

    def has_state(self, state: str) -> bool:
        return state in self._checkpoints_beside(state)

    def check_state(self, state: str) -> None:
        try:
            self._rest().get_weights_info_by_tinker_path(state).result()
        except tinker.NotFoundError:
            raise MissingState(f"{self.base_url} does not have the adapter's state, {state}") from None

    def release(self, state: str) -> None:
        for session in [session for session in self.sessions if session.state == state]:
            self._close(session)
        # Beside the state there may be weights for sampling, which a killed helper has left.
        for path in self._checkpoints_beside(state):
            self._delete(path)

    def download(self, state: str, folder: str) -> None:
        """Writes the weights of `state` into `folder`, whole or not at all."""
        draft = Path(f"{folder}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        with self._sampling(state) as session:
            try:
                self._download_files(session, draft)
            except tinker.NotFoundError:
                self._download_archive(session, draft)
        complete_config(draft, self.model)
        draft.rename(folder)

    # What the helper itself asks.

    def why_away(self) -> str | None:
        """Why the server cannot be reached just now, if it cannot. This sends no key."""
        try:
            response = httpx.get(f"{self.base_url}/api/v1/healthz", timeout=HEALTH_TIMEOUT)
        except Exception as error:
            return str(error) or type(error).__name__
        return f"status {response.status_code}" if response.is_server_error else None

    def describe(self, error: BaseException) -> Json:
        """`error` as one of coevo's own. Only a request that is too long is a refusal, since that is stored."""
        if isinstance(error.__cause__, tinker.APIStatusError):
            error = error.__cause__
        status = getattr(error, "status_code", None)
        cause = f"{self.base_url} failed: {error or type(error).__name__}"
        if isinstance(error, MissingState):
            hint = "use the server that trained it, with the same database and checkpoints"
            return {"kind": "input", "cause": str(error), "hint": hint}
        if status in (401, 403) or type(error) is tinker.TinkerError:
            hint = "check the key in `TINKER_API_KEY`, or in the variable that `api_key_env` names"
            return {"kind": "input", "cause": f"the key for {self.base_url} is refused: {error}", "hint": hint}
        if (status == 400 or isinstance(error, tinker.RequestFailedError)) and TOO_LONG.search(str(error)):
            return {"kind": "refused", "cause": cause, "hint": None}
        return {"kind": "outage", "cause": cause, "hint": "check the URL and the server's log; `coevo doctor` tests it"}

    def close(self, seconds: float) -> None:
        """Closes every session, and waits for at most so many `seconds`."""
        deadline = time.monotonic() + seconds
        threads = [threading.Thread(target=self._close, args=[session], daemon=True) for session in self.sessions]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    # Sessions.

    def _new_service(self) -> Any:
        return tinker.ServiceClient(base_url=self.base_url, api_key=self.key)

    def _rest(self) -> Any:
        return self.service.create_rest_client()

    def _session_of(self, run: str) -> Session:
        [session] = [session for session in self.sessions if session.training and session.training.model_id == run]
        return session

    @contextmanager
    def _new_session(self) -> Iterator[Session]:
        session = Session(self._new_service())
        self.sessions.append(session)
        with self._closing_on_failure(session):
            yield session

    @contextmanager
    def _closing_on_failure(self, session: Session) -> Iterator[Session]:
        try:
            yield session
        except Exception:
            self._close(session)
            raise

    @contextmanager
    def _sampling(self, state: str | None) -> Iterator[Session]:
        """A session that samples `state`, or with `None` the base model."""
        with self.preparing:
            session = self._base_session() if state is None else self._state_session(state)
        try:
            yield session
        except Exception as error:
            # The server may have restarted, and lost the run.
            session.has_failed |= self.describe(error)["kind"] == "outage"
            raise

    def _base_session(self) -> Session:
        for session in list(self.sessions):
            if session.sampling and not session.training and not session.has_failed:
                return session
        with self._new_session() as session:
            session.sampling = session.service.create_sampling_client(base_model=self.model)
        return session

    def _state_session(self, state: str) -> Session:
        session = next((it for it in list(self.sessions) if it.state == state and not it.has_failed), None)
        if session is None:
            session = self._session_of(self.restore(state, with_optimiser=False))
            session.state = state
        if session.sampling is None:
            with self._closing_on_failure(session):
                path = session.training.save_weights_for_sampler("coevo", LIFETIME).result().path
                # SkyRL's answer lacks the middle part, without which the SDK cannot delete the weights.
                session.sampler_weights = f"tinker://{session.training.model_id}/sampler_weights/coevo"
                session.sampling = session.service.create_sampling_client(model_path=path)
        return session

    def _close(self, session: Session) -> None:
        """Frees what `session` holds, but for a saved state. A server also does so itself, after a while."""
        try:
            self.sessions.remove(session)
        except ValueError:
            return
        if session.training:
            # SkyRL has room for few runs, and the SDK has no call for this. Another server may lack it.
            with suppress(httpx.HTTPError):
                request = {"model_id": session.training.model_id, "type": "unload_model"}
                httpx.post(f"{self.base_url}/api/v1/unload_model", json=request, headers={"X-API-Key": self.key})
        with suppress(Exception):
            if session.sampler_weights:
                self._delete(session.sampler_weights)
        with suppress(Exception):
            session.service.close("success").result()

    # Checkpoints.

    def _checkpoints_beside(self, state: str) -> list[str]:
        """All that the training run which saved `state` has saved."""
        run = types.ParsedCheckpointTinkerPath.from_tinker_path(state).training_run_id
        try:
            return [checkpoint.tinker_path for checkpoint in self._rest().list_checkpoints(run).result().checkpoints]
        except tinker.NotFoundError:
            return []

    def _delete(self, path: str) -> None:
        with suppress(tinker.NotFoundError):
            self._rest().delete_checkpoint_from_tinker_path(path).result()

    def _download_files(self, session: Session, folder: Path) -> None:
        """The hosted service gives a link to each file of an export."""
        path = session.training.save_weights_external("coevo", LIFETIME).result().path
        try:
            urls = self._rest().get_external_weights_urls(path).result().urls
            for name in (CONFIG, WEIGHTS):
                fetch(urls[name], folder / name)
        finally:
            self._delete(path)

    def _download_archive(self, session: Session, folder: Path) -> None:
        """SkyRL gives a link to an archive of the weights for sampling."""
        url = self._rest().get_checkpoint_archive_url(session.training.model_id, "coevo").result().url
        path = folder / "archive"
        fetch(url, path)
        with tarfile.open(path) as archive:
            for member in archive:
                # No name from the archive becomes a path, but for these two.
                name = Path(member.name).name
                if name in (CONFIG, WEIGHTS) and member.isfile() and (content := archive.extractfile(member)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
        path.unlink()


def finite(values: Sequence[float | None]) -> list[float | None]:
    """JSON has no number for an infinity or a NaN."""
    return [value if value is not None and math.isfinite(value) else None for value in values]


def datum(sequence: Json) -> Any:
    tokens = sequence["tokens"]
    inputs = {name: types.TensorData(values, "float32") for name, values in sequence["inputs"].items()}
    inputs["target_tokens"] = types.TensorData(tokens[1:], "int64")
    return types.Datum(model_input=types.ModelInput.from_ints(tokens[:-1]), loss_fn_inputs=inputs)


def fetch(url: str, path: Path) -> None:
    """The server chooses `url`, so no key goes with the request."""
    with httpx.stream("GET", url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT) as response, path.open("wb") as file:
        # The message of `raise_for_status` would show the link, which is a credential.
        if not response.is_success:
            raise OSError(f"the download ended with status {response.status_code}")
        for chunk in response.iter_bytes():
            file.write(chunk)


def complete_config(folder: Path, model: str) -> None:
    """Names the adapted layers where the server has not. PEFT would load only those that it adapts by default."""
    with (folder / WEIGHTS).open("rb") as file:
        header_length = int.from_bytes(file.read(8), "little")
        tensors = json.loads(file.read(header_length))
    layers = {match[1] for name in tensors if (match := re.search(r"(\w+)\.lora_A\.", name))}
    config = json.loads((folder / CONFIG).read_bytes())
    config["target_modules"] = config.get("target_modules") or sorted(layers)
    config["task_type"] = config.get("task_type") or "CAUSAL_LM"
    config["base_model_name_or_path"] = model.split(":")[0]
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
