"""A support agent on LangGraph. It knows nothing of coevo."""

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

INSTRUCTIONS = "Answer the customer."


@tool
def lookup(order: int) -> str:
    """Finds an order."""
    return f"order {order} is {'shipped' if order % 2 else 'lost'}"


model = ChatOpenAI(model="gpt-5-mini", streaming=True).bind_tools([lookup])


async def think(state):
    return {"messages": [await model.ainvoke([("system", INSTRUCTIONS), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode([lookup]))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()


async def solve(item):
    state = await graph.ainvoke({"messages": [("user", item["question"])]})
    return state["messages"][-1].content
