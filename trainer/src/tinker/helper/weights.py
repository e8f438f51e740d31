"""Downloading an adapter's weights in PEFT's format."""

import json
import logging
import re
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import httpx
import tinker
from sessions import LIFETIME, TEMPORARY, Session, Sessions

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
DOWNLOAD_TIMEOUT = 300

# The SDK has deprecated the only download that SkyRL has, and would say so each time.
logging.getLogger("tinker.lib.public_interfaces.rest_client").setLevel(logging.CRITICAL)


def download(sessions: Sessions, state: str, folder: str) -> None:
    """Writes the weights of `state` into `folder`, whole or not at all."""
    draft = Path(f"{folder}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    session = sessions.restore(state, with_optimiser=False)
    try:
        try:
            download_files(sessions, session, draft)
        except tinker.NotFoundError:
            download_archive(sessions, session, draft)
        complete_config(draft, sessions.model)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        sessions.close(session)


def download_files(sessions: Sessions, session: Session, folder: Path) -> None:
    """The hosted service gives a link to each file of an export."""
    path = session.training.save_weights_external(TEMPORARY, LIFETIME).result().path
    try:
        urls = sessions.rest().get_external_weights_urls(path).result().urls
        for name in (CONFIG, WEIGHTS):
            if name not in urls:
                raise OSError(f"its export has no `{name}`, but {', '.join(urls)}")
            fetch(urls[name], folder / name)
    finally:
        with suppress(Exception):
            sessions.delete(path)


def download_archive(sessions: Sessions, session: Session, folder: Path) -> None:
    """SkyRL gives a link to an archive of the weights for sampling."""
    sessions.save_for_sampler(session)
    url = sessions.rest().get_checkpoint_archive_url(session.training.model_id, TEMPORARY).result().url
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
