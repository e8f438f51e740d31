"""What coevo asks of a Tinker-API server, through the official SDK.

A training run on the server is updated at most once, and ends when it has been saved. On SkyRL it stays, only to serve
samples of its state: SkyRL samples a state with the weights of the run that saved it, which must still be loaded.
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
from tinker.lib.retry_handler import RetryConfig

Json = dict[str, Any]

# The SDK needs a key of this form, also for a server that has none.
NO_KEY = "tml-none"
CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
# The name of weights that are saved only to be sampled or downloaded.
TEMPORARY = "coevo"
# The seconds after which the hosted service deletes such weights, if a killed helper has left them.
LIFETIME = 7 * 24 * 3600
HEALTH_TIMEOUT = 10
DOWNLOAD_TIMEOUT = 300
# The SDK would send a sample again by itself, and coevo would not hear of it.
NO_RETRIES = RetryConfig(enable_retry_logic=False)
TOO_LONG = re.compile(r"context (length|window)|maximum (model|sequence) length", re.IGNORECASE)

# The SDK has deprecated the only download that SkyRL has, and would say so each time.
logging.getLogger("tinker.lib.public_interfaces.rest_client").setLevel(logging.CRITICAL)
# It would also report each failure that coevo reports.
logging.getLogger("tinker.lib.retry_handler").setLevel(logging.CRITICAL)


class InputError(Exception):
    """A fault in the user's settings, which another attempt would not mend."""

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(cause)
        self.hint = hint


@dataclass(eq=False)
class Session:
    """A session on the server, with one training run, or one model to sample, or both. Closing it frees them."""

    service: Any
    training: Any = None
    # The saved state that it samples. It is `None` for the base model.
    state: str | None = None
    sampling: Any = None
    sampler_weights: str | None = None
    requests: int = 0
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
        return [model.model_dump() for model in served if model.model_name and model.sampleable is not False]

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
            try:
                session.training = session.service.create_lora_training_client(self.model, rank, seed, **layers)
            except Exception as error:
                if not is_of_request(error):
                    raise
                hint = "start a new run with another `lora_rank` or `lora_targets`, or give the server more room"
                raise InputError(f"{self.base_url} cannot make the adapter: {message(error)}", hint) from None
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
            "metrics": {"gradient_norm": finite([norm])[0], "learning_rate": metrics.get("skyrl.ai/learning_rate")},
            "is_gradient_finite": norm is None or math.isfinite(norm),
        }

    def save(self, run: str, name: str) -> str:
        with self._closing_on_failure(self._session_of(run)) as session:
            state = str(session.training.save_state(name).result().path)
            self._start_sampling(session, state)
        return state

    def discard(self, run: str) -> None:
        self._close(self._session_of(run))

    def has_state(self, state: str) -> bool:
        return state in self._checkpoints_beside(state)

    def check_state(self, state: str) -> None:
        try:
            self._rest().get_weights_info_by_tinker_path(state).result()
        except tinker.NotFoundError:
            hint = (
                "use the server that trained it, with the same database and checkpoints; "
                "if a copy of the run was extended, only that copy can go on"
            )
            raise InputError(f"{self.base_url} does not have the adapter's state, {state}", hint) from None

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
        session = self._session_of(self.restore(state, with_optimiser=False))
        try:
            try:
                self._download_files(session, draft)
            except tinker.NotFoundError:
                self._download_archive(session, draft)
            complete_config(draft, self.model)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            self._close(session)

    # What the helper itself asks.

    def why_away(self) -> str | None:
        """Why the server cannot be reached just now, if it cannot. This sends no key."""
        try:
            response = httpx.get(f"{self.base_url}/api/v1/healthz", timeout=HEALTH_TIMEOUT)
        except Exception as error:
            return str(error) or type(error).__name__
        return f"status {response.status_code}" if response.is_server_error else None

    def describe(self, error: BaseException) -> Json:
        """`error` as one of coevo's own."""
        if isinstance(error, InputError):
            return {"kind": "input", "cause": str(error), "hint": error.hint}
        status = status_of(error)
        text = message(error)
        cause = f"{self.base_url} failed: {text}"
        if status in (401, 403) and self.key == NO_KEY:
            hint = "put the key in a variable, and name that in the model's `api_key_env`"
            return {"kind": "input", "cause": f"{self.base_url} was sent no key, and says: {text}", "hint": hint}
        if status in (401, 403) or type(error) is tinker.TinkerError:
            hint = "check the key in `TINKER_API_KEY`, or in the variable that `api_key_env` names"
            return {"kind": "input", "cause": f"the key does not work for {self.base_url}: {text}", "hint": hint}
        if status == 402:
            return {"kind": "outage", "cause": cause, "hint": "add credit to the account"}
        # A refusal is stored, so it must be the request's own fault.
        if is_of_request(error) and TOO_LONG.search(text):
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
        [session] = [it for it in list(self.sessions) if getattr(it.training, "model_id", None) == run]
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
            usable = (it for it in list(self.sessions) if it.sampling and it.state == state and not it.has_failed)
            session = next(usable, None) or self._new_sampling_session(state)
            session.requests += 1
        try:
            yield session
        except Exception as error:
            # The server may have restarted, and lost the session.
            session.has_failed |= self.describe(error)["kind"] == "outage"
            raise
        finally:
            with self.preparing:
                session.requests -= 1
            if session.has_failed and not session.requests:
                self._close(session)

    def _new_sampling_session(self, state: str | None) -> Session:
        if state is None:
            with self._new_session() as session:
                session.sampling = session.service.create_sampling_client(
                    base_model=self.model, retry_config=NO_RETRIES
                )
            return session
        with self._closing_on_failure(self._session_of(self.restore(state, with_optimiser=False))) as session:
            self._start_sampling(session, state)
        return session

    def _start_sampling(self, session: Session, state: str) -> None:
        """Has `session`, whose run equals `state`, serve samples from now on."""
        path = self._save_for_sampler(session)
        if path == session.sampler_weights:
            # This is not SkyRL, so the run is needless. An account may have room for only a few.
            self._end_run(session)
            session.training = None
            session.service = self._new_service()
        session.state = state
        session.sampling = session.service.create_sampling_client(model_path=path, retry_config=NO_RETRIES)

    def _save_for_sampler(self, session: Session) -> str:
        # SkyRL's answer lacks the middle part of this path, without which the SDK cannot delete the weights.
        session.sampler_weights = f"tinker://{session.training.model_id}/sampler_weights/{TEMPORARY}"
        return str(session.training.save_weights_for_sampler(TEMPORARY, LIFETIME).result().path)

    def _close(self, session: Session) -> None:
        """Frees what `session` holds, but for a saved state. A server also does so itself, after a while."""
        try:
            self.sessions.remove(session)
        except ValueError:
            return
        self._end_run(session)
        if session.sampler_weights:
            with suppress(Exception):
                self._delete(session.sampler_weights)

    def _end_run(self, session: Session) -> None:
        if session.training:
            # SkyRL has room for few runs, and the SDK has no call for this. Another server may lack it.
            with suppress(httpx.HTTPError):
                request = {"model_id": session.training.model_id, "type": "unload_model"}
                httpx.post(f"{self.base_url}/api/v1/unload_model", json=request, headers={"X-API-Key": self.key})
        # SkyRL lacks this one.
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
        path = session.training.save_weights_external(TEMPORARY, LIFETIME).result().path
        try:
            urls = self._rest().get_external_weights_urls(path).result().urls
            for name in (CONFIG, WEIGHTS):
                if name not in urls:
                    raise OSError(f"its export has no `{name}`, but {', '.join(urls)}")
                fetch(urls[name], folder / name)
        finally:
            with suppress(Exception):
                self._delete(path)

    def _download_archive(self, session: Session, folder: Path) -> None:
        """SkyRL gives a link to an archive of the weights for sampling."""
        self._save_for_sampler(session)
        url = self._rest().get_checkpoint_archive_url(session.training.model_id, TEMPORARY).result().url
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


def unwrapped(error: BaseException) -> BaseException:
    return error.__cause__ if isinstance(error.__cause__, tinker.APIStatusError) else error


def status_of(error: BaseException) -> int | None:
    return getattr(unwrapped(error), "status_code", None)


def message(error: BaseException) -> str:
    # The SDK ends some messages with its own variables.
    return str(unwrapped(error)).split(" for self.request_id=")[0] or type(error).__name__


def is_of_request(error: BaseException) -> bool:
    """Whether the server blames the request."""
    return status_of(error) == 400 or getattr(error, "category", None) == types.RequestErrorCategory.User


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
