"""Watches a desk of two agents in the OpenAI Agents SDK. `orders` is reported as a child of `triage`."""

from agents import Agent, RunConfig, Runner, function_tool

from keelwatch import CriticalDivergenceError, Monitor

monitor = Monitor()
monitor.openai_agents()


@function_tool
def find_order(number: str) -> str:
    """Says where an order is."""
    return f"{number} ships today."


orders = Agent("orders", instructions="Answer questions about orders.", tools=[find_order])
triage = Agent("triage", instructions="Hand the customer to the right agent.", handoffs=[orders])

try:
    print(Runner.run_sync(triage, "Where is order A17?", run_config=RunConfig(group_id="c1")).final_output)
except CriticalDivergenceError as error:
    raise SystemExit(f"Stopped: {error}") from None
