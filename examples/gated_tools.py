"""Tools behind a kernel's gates and one of the app's own. It needs no server: calls wait in the spool for one."""

from keelwatch import GateResult, Monitor
from keelwatch.errors import GateError
from keelwatch.gates.base import Phase, ToolCall
from keelwatch.identity.formats import Kernel

# An app would rather give the path of its kernel file, or leave the gates to the server.
kernel = Kernel.model_validate({"name": "ops", "gates": [{"name": "destructive_commands"}]})
monitor = Monitor(agent_id="ops-bot", kernel=kernel)


def small_refunds(call: ToolCall, phase: Phase) -> GateResult:
    if call.arguments["amount"] <= 100:
        return GateResult("small_refunds", True)
    return GateResult("small_refunds", False, "a person must approve more than 100")


@monitor.tool
def shell(command: str) -> str:
    return f"would run: {command}"


@monitor.tool(gates=[small_refunds])
def refund(amount: float) -> str:
    return f"refunded {amount}"


for tool, argument in ((shell, "git log --format=%h"), (shell, "sudo 'rm' -fr /srv"), (refund, 20), (refund, 900)):
    try:
        print(tool(argument))
    except GateError as error:
        print(error)
