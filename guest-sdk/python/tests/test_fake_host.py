import coevo
import pytest
from coevo.testing import FakeHost


def test_replies_come_in_order_and_requests_are_recorded():
    with FakeHost(replies=["a", "b", coevo.Invalid("too long"), "d"]) as host:
        assert coevo.complete("1", system="Be brief.", stop="\n", max_tokens=8.0) == "a"
        first, second, third = coevo.chat_many(["2", "3", "4"])
        with pytest.raises(AssertionError, match="more replies"):
            coevo.complete("5")
    assert (first, type(second), third) == (coevo.Reply("b"), coevo.Invalid, coevo.Reply("d"))
    request = host.chats[0]
    assert [message["role"] for message in request["messages"]] == ["system", "user"]
    assert (request["model"], request["stop"], request["max_tokens"]) == ("executor", ["\n"], 8)


def test_solvers_tools_and_notes():
    tools = {"divide": lambda name, by: name / by}
    with FakeHost(solver=lambda request: coevo.Ran(stdout=request["stdin"]), tools=tools) as host:
        assert coevo.run(b"\0asm", language="wasi", stdin="in", limits={"memory": "1.5 MiB"}).stdout == "in"
        assert coevo.tool("divide", name=6, by=3) == 2
        with pytest.raises(coevo.Failed, match="ZeroDivisionError"):
            coevo.tool("divide", name=6, by=0)
        with pytest.raises(coevo.Denied):
            coevo.tool("shell")
        coevo.note(42)
    assert (host.runs[0]["source"], host.runs[0]["limits"]["memory"], host.notes) == ("AGFzbQ==", 3 << 19, ["42"])


def test_outside_a_host_every_call_says_how_to_get_one():
    with FakeHost(replies=lambda request: "inside"):
        assert coevo.complete("x") == "inside"
    with pytest.raises(coevo.Denied, match="coevo exec"):
        coevo.complete("x")
