"""The sessions that the helper holds on a server, and the saved states that they come from.

A training run on the server is updated at most once, and ends when it has been saved. On SkyRL it stays, only to serve
samples of its state: SkyRL samples a state with the weights of the run that saved it, which must still be loaded.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
import tinker
from failures import InputError, is_refusal
from tinker import types
from tinker.lib.retry_handler import RetryConfig

# The SDK needs a key of this form, also for a server that has none.
NO_KEY = "tml-none"
# The name of weights that are saved only to be sampled or downloaded.
TEMPORARY = "coevo"
# The seconds after which the hosted service deletes such weights, if a killed helper has left them.
LIFETIME = 7 * 24 * 3600
# The SDK would send a sample again by itself, and coevo would not hear of it.
NO_RETRIES = RetryConfig(enable_retry_logic=False)
# It would report each failure that coevo reports.
logging.getLogger("tinker.lib.retry_handler").setLevel(logging.CRITICAL)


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


class Sessions:
    def __init__(self, base_url: str, model: str, key: str | None) -> None:
        self.base_url = base_url
        self.model = model
        self.key = key or NO_KEY
        self.service = self._new_service()
        self.open: list[Session] = []
        # Held while a session is made ready to sample, so that a state is restored once.
        self.preparing = threading.Lock()

    def restore(self, state: str, with_optimiser: bool) -> Session:
        """A session whose new training run has the weights of `state`."""
        self.check_state(state)
        with self.new_session() as session:
            if with_optimiser:
                session.training = session.service.create_training_client_from_state_with_optimizer(state)
            else:
                session.training = session.service.create_training_client_from_state(state)
        return session

    def check_state(self, state: str) -> None:
        try:
            self.rest().get_weights_info_by_tinker_path(state).result()
        except tinker.NotFoundError:
            hint = (
                "use the server that trained it, with the same database and checkpoints; "
                "if a copy of the run was extended, only that copy can go on"
            )
            raise InputError(f"{self.base_url} does not have the adapter's state, {state}", hint) from None

    def checkpoints_beside(self, state: str) -> list[str]:
        """All that the training run which saved `state` has saved."""
        run = types.ParsedCheckpointTinkerPath.from_tinker_path(state).training_run_id
        try:
            return [checkpoint.tinker_path for checkpoint in self.rest().list_checkpoints(run).result().checkpoints]
        except tinker.NotFoundError:
            return []

    def delete(self, path: str) -> None:
        with suppress(tinker.NotFoundError):
            self.rest().delete_checkpoint_from_tinker_path(path).result()

    def _new_service(self) -> Any:
        return tinker.ServiceClient(base_url=self.base_url, api_key=self.key)

    def rest(self) -> Any:
        return self.service.create_rest_client()

    def of_run(self, run: str) -> Session:
        [session] = [it for it in list(self.open) if getattr(it.training, "model_id", None) == run]
        return session

    @contextmanager
    def new_session(self) -> Iterator[Session]:
        session = Session(self._new_service())
        self.open.append(session)
        with self.closing_on_failure(session):
            yield session

    @contextmanager
    def closing_on_failure(self, session: Session) -> Iterator[Session]:
        try:
            yield session
        except Exception:
            self.close(session)
            raise

    @contextmanager
    def sampling(self, state: str | None) -> Iterator[Session]:
        """A session that samples `state`, or with `None` the base model."""
        with self.preparing:
            usable = (it for it in list(self.open) if it.sampling and it.state == state and not it.has_failed)
            session = next(usable, None) or self._new_sampling_session(state)
            session.requests += 1
        try:
            yield session
        except Exception as error:
            # The server may have restarted, and lost the session.
            session.has_failed |= not is_refusal(error)
            raise
        finally:
            with self.preparing:
                session.requests -= 1
            if session.has_failed and not session.requests:
                self.close(session)

    def _new_sampling_session(self, state: str | None) -> Session:
        if state is None:
            with self.new_session() as session:
                session.sampling = session.service.create_sampling_client(
                    base_model=self.model, retry_config=NO_RETRIES
                )
            return session
        with self.closing_on_failure(self.restore(state, with_optimiser=False)) as session:
            self.start_sampling(session, state)
        return session

    def start_sampling(self, session: Session, state: str) -> None:
        """Has `session`, whose run equals `state`, serve samples from now on."""
        path = self.save_for_sampler(session)
        if path == session.sampler_weights:
            # This is not SkyRL, so the run is needless. An account may have room for only a few.
            self._end_run(session)
            session.training = None
            session.service = self._new_service()
        session.state = state
        session.sampling = session.service.create_sampling_client(model_path=path, retry_config=NO_RETRIES)

    def save_for_sampler(self, session: Session) -> str:
        # SkyRL's answer lacks the middle part of this path, without which the SDK cannot delete the weights.
        session.sampler_weights = f"tinker://{session.training.model_id}/sampler_weights/{TEMPORARY}"
        return str(session.training.save_weights_for_sampler(TEMPORARY, LIFETIME).result().path)

    def close_all(self, seconds: float) -> None:
        """Closes every session, and waits for at most so many `seconds`."""
        deadline = time.monotonic() + seconds
        threads = [threading.Thread(target=self.close, args=[session], daemon=True) for session in list(self.open)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def close(self, session: Session) -> None:
        """Frees what `session` holds, but for a saved state. A server also does so itself, after a while."""
        try:
            self.open.remove(session)
        except ValueError:
            return
        self._end_run(session)
        if session.sampler_weights:
            with suppress(Exception):
                self.delete(session.sampler_weights)

    def _end_run(self, session: Session) -> None:
        if session.training:
            # SkyRL has room for few runs, and the SDK has no call for this. Another server may lack it.
            with suppress(httpx.HTTPError):
                request = {"model_id": session.training.model_id, "type": "unload_model"}
                httpx.post(f"{self.base_url}/api/v1/unload_model", json=request, headers={"X-API-Key": self.key})
        # SkyRL lacks this one.
        with suppress(Exception):
            session.service.close("success").result()
