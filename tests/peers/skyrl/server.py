"""A real SkyRL server on the CPU, with a tiny random Qwen3."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing
from pathlib import Path

from safetensors.torch import load_file, save_file
from tinker_task import MODEL, TEMPLATE, TINY_QWEN3

PORT = 8000
URL = f"http://127.0.0.1:{PORT}"
# A batch's padding changes the last digits of its log-probabilities, so each sequence is sampled alone.
BACKEND = {"max_lora_adapters": 16, "max_lora_rank": 8, "sample_max_num_sequences": 1, "train_micro_batch_size": 1}


def write_checkpoint(folder: Path, dtype: str) -> None:
    folder.mkdir(exist_ok=True)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(TINY_QWEN3 / name, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    config = json.loads((TINY_QWEN3 / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "dtype": dtype}))
    shards = map(load_file, TINY_QWEN3.glob("model-*.safetensors"))
    save_file(
        {name: tensor.float() for shard in shards for name, tensor in shard.items()}, folder / "model.safetensors"
    )


class SkyRL:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoint = folder / "qwen3"
        self.database = folder / "tinker.db"
        write_checkpoint(self.checkpoint, "float32")

    def start(self) -> None:
        options = {
            "base-model": MODEL,
            "base-model-checkpoint-path": self.checkpoint,
            "backend": "jax",
            "backend-config": json.dumps(BACKEND),
            "checkpoints-base": self.folder / "states",
            "database-url": f"sqlite:///{self.database}",
            "host": "127.0.0.1",
            "port": PORT,
        }
        # The server starts its engine with the `uv run` that started it.
        command = ["uv", "run", "--no-project", "-m", "skyrl.tinker.api"]
        command += [f"--{name}={value}" for name, value in options.items()]
        variables = {"HF_HUB_OFFLINE": "1", "UV_OFFLINE": "1", "JAX_COMPILATION_CACHE_DIR": str(self.folder / "jax")}
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                command, env={**os.environ, **variables}, stdout=log, stderr=log, start_new_session=True
            )
        while self.process.poll() is None:
            try:
                urllib.request.urlopen(f"{URL}/api/v1/healthz").close()
                return
            except OSError:
                time.sleep(0.2)
        raise RuntimeError((self.folder / "server.log").read_text())

    def kill(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def count(self, query: str) -> int:
        with closing(sqlite3.connect(self.database)) as database:
            return int(database.execute(f"SELECT count(*) FROM {query}").fetchone()[0])

    def requests(self, kind: str) -> int:
        return self.count(f"futures WHERE request_type = '{kind}'")

    def states(self) -> int:
        return self.count("checkpoints WHERE checkpoint_type = 'TRAINING' AND status = 'COMPLETED'")
