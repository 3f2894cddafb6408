"""Watches a desk of two agents in LangGraph. `triage` hands off to `orders`, which is reported as its child."""

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from keelwatch import CriticalDivergenceError, Monitor


@tool
def find_order(number: str) -> str:
    """Says where an order is."""
    return f"{number} ships today."


@tool
def transfer_to_orders(runtime: ToolRuntime) -> Command:
    """Hands the customer to the agent for orders."""
    note = {"role": "tool", "content": "Transferred.", "tool_call_id": runtime.tool_call_id}
    return Command(graph=Command.PARENT, goto="orders", update={"messages": [*runtime.state["messages"], note]})


MODEL = "openai:gpt-4o-mini"
triage = create_agent(MODEL, [transfer_to_orders], name="triage", system_prompt="Hand the customer to the right agent.")
orders = create_agent(MODEL, [find_order], name="orders", system_prompt="Answer questions about orders.")
desk = StateGraph(MessagesState).add_node(triage).add_node(orders).add_edge(START, "triage").compile()

monitor = Monitor()
monitor.langgraph(desk)

try:
    state = desk.invoke({"messages": [("user", "Where is order A17?")]}, {"configurable": {"thread_id": "c1"}})
    print(state["messages"][-1].text)
except CriticalDivergenceError as error:
    raise SystemExit(f"Stopped: {error}") from None
