"""Functions and folders as harnesses, and calling a harness once it is evolved."""

import json
import multiprocessing
import runpy
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import coevo
import pytest
from coevo._api.function import source_of
from coevo.testing import FakeHost

SCRIPT = '''
import os
from openai import OpenAI

os.environ.setdefault("OPENAI_API_KEY", "sk-the-users-own")
ANSWERS = {"Take 1": 2}
RULES = ["Be brief."]
client = OpenAI()


def ask(question):
    messages = [{"role": "system", "content": " ".join(RULES)}, {"role": "user", "content": question}]
    return client.chat.completions.create(model="gpt-5", messages=messages).choices[0].message.content


def agent(item):
    return ask(item["question"])


RULES.append("""
Halve it.
""")
'''


def test_a_function_brings_what_it_needs_and_nothing_else(task, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-users-own")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    Path("script.py").write_text(SCRIPT)
    namespace = {}
    exec(compile(SCRIPT, "script.py", "exec"), namespace)
    result = coevo.optimize(namespace["agent"], **task | {"data": task["data"][:8], "budget": 1})
    assert (result.gain.mean, result.best("Take 21")) == (1, "42")
    assert "ANSWERS" not in result.best.text and "sk-the-users-own" not in str(server.requests)


def in_notebook(*cells):
    namespace = {"_ih": ["", *cells]}
    for cell in cells:
        if "failed" not in cell:
            exec(cell, namespace)
    return namespace["agent"]


@pytest.mark.parametrize(
    ("cells", "output"),
    [
        (["N = 1", "def agent(item): return 0", "def agent(item): return N", "N = 2", "N += 3", "failed("], 5),
        (["def agent(item): return os.sep", "import os.path", "import json, os"], "/"),
        (["import queue; q = queue.Queue()", "q.put(7)", "n = q.get()", "def agent(item): return n"], 7),
        (["T = {}\nfor i in range(3):\n  T[i] = i", "def agent(item): return [T[i] for i in T]"], [0, 1, 2]),
        (["n = failed()", "s = 1", "for n in [2, 3]:\n  s += n", "s = s * 2", "def agent(item): return s"], 12),
        (["class C: t = 1", "cfg = C()", "cfg.t = 2", "def agent(item): return cfg.t"], 2),
        (["M = 1", "if M > 5: M = 2", "def agent(item): return M"], 1),
        (["T = []\ndef tool(f): T.append(f)", "@tool\ndef one(): return 1", "def agent(item): return T[0]()"], 1),
        (["import functools", "@functools.cache\ndef one(): return 1", "def agent(item): return one()"], 1),
        (["class A: n = 4", "class B(A): pass", "def agent(item: A) -> int: return B.n"], 4),
    ],
)
def test_a_function_is_copied_from_a_notebooks_history(cells, output):
    namespace = {}
    exec(source_of(in_notebook(*cells)), namespace)
    assert namespace["solve"]({}) == output


COMPARISON = """
def agent(item): return PROMPT
PROMPT = "A"
sources = [source_of(agent)]
if __name__:
    PROMPT = "B"
    sources.append(source_of(agent))
PROMPT = "C"
"""


def test_a_function_is_copied_as_it_is_at_that_line():
    Path("comparison.py").write_text(COMPARISON)
    sources = runpy.run_path("comparison.py", {"source_of": source_of})["sources"]
    for source, prompt in zip(sources, "AB", strict=True):
        namespace = {}
        exec(source, namespace)
        assert namespace["solve"]({}) == prompt
    Path("loop.py").write_text("def agent(item): return P\nP = 'A'.lower()\nfor P in 'BC':\n    source_of(agent)")
    with pytest.raises(coevo.InputError, match="`P`, whose value comes from a `for`"):
        runpy.run_path("loop.py", {"source_of": source_of})
    with pytest.warns(UserWarning, match="the harness has `T = \\[\\]`"):
        source_of(in_notebook("T = []", "def fill(): T.append(1)", "fill()", "def agent(item): return T"))


def test_a_function_never_brings_the_data():
    agent = in_notebook("ALL = [{'n': 1}, {'n': 2}]", "SHOTS = ALL[:1]", "def agent(item): return SHOTS")
    with pytest.raises(coevo.InputError, match="`ALL`, which holds items of `data`"):
        source_of(agent, agent.__globals__["ALL"][1:])


def test_a_function_that_cannot_be_copied_says_why():
    factor = 2

    def closure(item):
        return factor

    with pytest.raises(coevo.InputError, match="uses `factor`"):
        source_of(closure)
    with pytest.raises(coevo.InputError, match="`model_server`, which is not an installed package"):
        source_of(in_notebook("import model_server", "def agent(item): return model_server"))
    with pytest.raises(coevo.InputError, match="one item"):
        source_of(in_notebook("def agent(a, b): pass"))


AGENT = """import coevo
def solve(item):
    number = coevo.tool("parse", text=item["question"])
    assert open("corpus/a.txt").read() == "text" and number > 0
    return coevo.complete(str(number), system=open("prompt.md").read())
"""


@pytest.mark.parametrize("kind", ["wasm", "native"])
def test_a_harness_that_opens_its_own_files_works_the_same_when_deployed(task, server, kind, monkeypatch):
    Path("agent/corpus").mkdir(parents=True)
    Path("agent/corpus/a.txt").write_text("text")
    Path("agent/agent.py").write_text(AGENT)
    Path("agent/prompt.md").write_text("<!-- EVOLVE-BLOCK-START -->\nHalve it.\n<!-- EVOLVE-BLOCK-END -->\n")
    Path("tools.py").write_text("def parse(text): return int(text.split()[-1])")
    settings = {"files": ["agent/corpus"], "grants.tools": ["parse"], "sandbox.kind": kind}
    editable = {"search.editable": ["prompt.md"]}
    result = coevo.optimize("agent", tools="tools.py", settings=settings | editable, **task)
    assert result.gain.mean == 1

    shutil.copytree(result.folder / "best", "shipped")
    scoring = {"data": task["data"], "executor": task["executor"], "split": "test"}
    assert coevo.evaluate(result.best, **scoring).score == 1
    assert coevo.evaluate(result.folder, settings=settings, **scoring).score == 1
    Path("agent").rename("moved")
    settings["files"] = ["moved/./corpus"]
    shipped = coevo.Harness("shipped", executor=task["executor"], tools="tools.py", settings=settings)
    moved = coevo.Harness(result.folder, settings={"files": ["moved/corpus"]})
    monkeypatch.chdir("/")
    for harness in (moved, shipped):
        with harness, ThreadPoolExecutor(3) as threads:
            assert list(threads.map(harness, [{"question": f"Take {n}"} for n in (1, 2, 3)])) == ["2", "4", "6"]
            assert server.requests[-1]["messages"][0]["content"] == "Double it.\n"
            with pytest.raises(coevo.HarnessFailed, match="AssertionError"):
                harness({"question": "Take 0"})


def test_a_runs_harness_takes_other_tools_and_another_executor_without_the_old_key(task, server, monkeypatch):
    monkeypatch.setenv("OLD_KEY", "key-of-the-first-server")
    Path("kb").mkdir()
    Path("kb/faq.md").write_text("FAQ")
    Path("agent.py").write_text("import coevo\ndef solve(item): return coevo.tool('t') + open('kb/faq.md').read()")
    for name in ("old", "new"):
        Path(f"{name}.py").write_text(f"def t(): return '{name} '")
    task |= {"executor": {"name": task["executor"], "api_key_env": "OLD_KEY"}, "budget": 0, "inputs": "Question"}
    settings = {"grants.tools": ["t"], "files": ["kb/faq.md"], "sandbox.kind": "wasm"}
    result = coevo.optimize("agent.py", tools="old.py", score="exact", settings=settings, **task)
    assert result.best(task["data"][0]) == "old FAQ"
    monkeypatch.delenv("OLD_KEY")
    with coevo.Harness(result.folder, executor=server.model("other"), tools="new.py") as harness:
        assert harness("Take 1") == "new FAQ"


def test_a_model_that_has_moved_keeps_its_sampling_and_a_service_loses_its_key(task, server, monkeypatch):
    monkeypatch.setenv("OLD_KEY", "key-of-the-first-server")
    task |= {"executor": {"name": task["executor"], "temperature": 0.25, "api_key_env": "OLD_KEY"}, "budget": 0}
    service = {"url": "http://127.0.0.1:9/old", "api_key_env": "OLD_KEY"}
    result = coevo.optimize("Double it.", settings={"services.orders": service}, **task)
    monkeypatch.delenv("OLD_KEY")
    moved = server.model("executor").replace("/v1", "/new/v1")
    with coevo.Harness(
        result.folder, executor=moved, settings={"services.orders": "http://127.0.0.1:9/new"}
    ) as harness:
        assert (harness("Take 2"), server.requests[-1]["temperature"]) == ("4", 0.25)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_harness_outlives_bad_text_and_a_fork(server):
    Path("prompt.md").write_text("Double it.")
    with coevo.Harness("prompt.md", executor=server.model("executor")) as harness:
        assert harness("Take \udc80 2") == "4"
        forking = multiprocessing.get_context("fork")
        outputs, may_end = forking.Queue(), forking.Event()
        child = forking.Process(target=lambda: (outputs.put(harness("Take 3")), may_end.wait()), daemon=True)
        child.start()
        assert (outputs.get(timeout=60), harness("Take 4")) == ("6", "8")
    may_end.set()
    child.join()


def test_a_project_as_people_keep_it_is_a_harness(scoring):
    Path("agent/venv").mkdir(parents=True)
    Path("agent/venv/pyvenv.cfg").touch()
    Path("agent/venv/lib64").symlink_to(".")
    Path("agent/main.py").write_text("print(input())")
    Path("agent/app.py").write_text(
        "import mimetypes, os\ndef solve(item): return os.getenv('STYLE', mimetypes.init())"
    )
    with pytest.warns(UserWarning, match="reads the variable `STYLE`"):
        evaluation = coevo.evaluate("agent", split="test", score=lambda item, output: output is None, **scoring)
    assert evaluation.score == 1
    Path("PROMPT.MD").write_text("Double it.")
    assert coevo.evaluate("PROMPT.MD", **scoring).score == 1


CALLS = """
import coevo
def say(**options): return lambda: coevo.chat(options.pop("messages", "Take 1"), **options)
def image(role, url): return [{"role": role, "content": [{"type": "image_url", "image_url": url}, "Take 1"]}]
CALLS = [
    say(), say(model="gpt-5"), say(messages=[]), say(messages=[{"role": "human", "content": "Take 1"}]),
    say(messages=[{"role": "developer", "content": "Take 1"}]), say(max_tokens=0), say(temperature=2.5),
    say(top_p=1.5), say(top_p=1), say(stop=""), say(stop=list("abcdefghijklmnopq")), say(tool_choice="none"),
    say(tool_choice="required"), say(tool_choice={"name": "b"}, tools=[{"name": "a"}]), say(tool_choice="any"),
    say(response_format={"type": "xml"}), say(response_format={"type": "json_schema"}),
    say(tools=[{"name": "a", "parameters": {1}}]), say(messages=image("user", "http://127.0.0.1:9/a.png")),
    say(messages=image("system", "data:image/png;base64,AA==")), lambda: coevo.run("", language="c"),
    lambda: coevo.run("", files={"../a": ""}), lambda: coevo.run("", files={"a": "", "a/b": ""}),
    lambda: coevo.run("", files={"a/b": ""}), lambda: coevo.tool("rm"), lambda: coevo.tool("rm", n=float("nan")),
    lambda: coevo.request("orders", "/"),
]
def solve(item):
    try:
        CALLS[item["call"]]()
    except coevo.HostError as error:
        return type(error).__name__
"""


def test_the_fake_host_refuses_what_the_real_one_does(server):
    Path("calls.py").write_text(CALLS)
    module = runpy.run_path("calls.py")
    items = [{"call": index} for index in range(len(module["CALLS"]))]
    with FakeHost(replies=lambda request: "1", solver=lambda request: coevo.Ran()):
        faked = list(map(module["solve"], items))
    assert set(faked) == {None, "Denied", "Invalid"}
    for kind in ("wasm", "native"):
        with coevo.Harness("calls.py", executor=server.model("executor"), settings={"sandbox.kind": kind}) as real:
            assert list(map(real, items)) == faked


def test_a_guest_can_import_everything_from_coevo():
    Path("star.py").write_text("from coevo import *\ndef solve(item): return Response().ok")
    assert json.loads(subprocess.check_output(["coevo", "exec", "star.py"])) is True
