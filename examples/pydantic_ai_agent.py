"""Watches two agents in Pydantic AI. `triage` delegates to `orders`, which is reported as its child."""

from pydantic_ai import Agent

from keelwatch import CriticalDivergenceError, Monitor

monitor = Monitor()
monitor.pydantic_ai()

orders = Agent("openai:gpt-4o-mini", name="orders", instructions="Answer questions about orders.")
triage = Agent("openai:gpt-4o-mini", name="triage", instructions="Ask the right agent for the customer.")


@orders.tool_plain
def find_order(number: str) -> str:
    """Says where an order is."""
    return f"{number} ships today."


@triage.tool_plain
async def ask_orders(question: str) -> str:
    """Asks the agent for orders."""
    return (await orders.run(question)).output


try:
    print(triage.run_sync("Where is order A17?", conversation_id="c1").output)
except CriticalDivergenceError as error:
    raise SystemExit(f"Stopped: {error}") from None
