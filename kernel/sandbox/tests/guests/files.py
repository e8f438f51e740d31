"""Uses its own tree as programs do."""

import glob
import importlib.util
import inspect
import os
import pathlib
import shutil
import statistics
import tempfile

from package.helper import VALUE


def solve(item):
    assert (VALUE, statistics.OWN) == (1, True)
    assert "def solve" in inspect.getsource(solve)
    assert os.path.exists("data/program.py") and not os.path.exists("absent")
    assert (pathlib.Path(__file__).parent / "data" / "blob").read_bytes() == b"\xff\x00"
    assert sorted(glob.glob("data/*")) == ["data/blob", "data/program.py"]

    spec = importlib.util.spec_from_file_location("program", "data/program.py")
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)

    with open("written.py", "w") as file:
        file.write("A = 1\n")
    with open("written.py", "a") as file:
        file.write("B = 2\n")
    importlib.invalidate_caches()
    assert importlib.import_module("written").B == 2

    with tempfile.TemporaryDirectory() as folder:
        os.makedirs(f"{folder}/a/b")
        shutil.copy("written.py", f"{folder}/a/b/copy")
        os.rename(f"{folder}/a", f"{folder}/c")
        assert [files for _, _, files in os.walk(folder)] == [[], [], ["copy"]]
    assert not os.path.exists(folder)
    with tempfile.NamedTemporaryFile("w+") as file:
        file.write("é")
        file.flush()
        assert os.path.getsize(file.name) == 2
    return program.answer()
