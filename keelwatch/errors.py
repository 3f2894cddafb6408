"""Errors, named for what the caller does about them. No message holds a prompt or a secret."""

import shlex

_NAMED_TOOLS = 5


class KeelwatchError(Exception):
    """The base of every error that Keelwatch raises on purpose. The message is fit to show."""


class ConfigError(KeelwatchError):
    """A setting, a file or the installation is wrong. Fix it and start again."""


class BadInputError(KeelwatchError):
    """This input can never be taken. Set it aside and go on."""


class StaleActionError(BadInputError):
    """An action named a state that has changed since, so nothing was done. Look again, and decide anew."""


class UnavailableError(KeelwatchError):
    """A service cannot be reached or is behind. Wait and try the same thing again."""


class SlowDownError(UnavailableError):
    """The server has too much waiting, and stored nothing of the request. Send it again shortly."""


class MissingExtraError(ConfigError):
    """An optional part of the package is not installed."""

    def __init__(self, needed_by: str, extra: str) -> None:
        super().__init__(
            f"{needed_by} needs the '{extra}' extra. From a checkout of Keelwatch, run:\n  pip install \".[{extra}]\""
        )


class AxiomaticViolationError(KeelwatchError):
    """A rule conflicts with an anchor of the kernel. Nobody can approve it: drop the rule."""

    def __init__(self, anchor_id: str, reason: str) -> None:
        super().__init__(anchor_id, reason)
        self.anchor_id = anchor_id
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class StoreBusyError(UnavailableError):
    """Another process holds the embedded store. Go through its server, or wait for it to end."""


class StorageError(UnavailableError):
    """The folder or the bucket for checkpoints cannot be used. Go on sealing, and sign later."""


class CriticalDivergenceError(KeelwatchError):
    """The agent is quarantined, and stays so until an operator resets it."""

    def __init__(self, agent_id: str, quarantined_id: str, reason: str) -> None:
        super().__init__(agent_id, quarantined_id, reason)
        self.agent_id = agent_id
        self.quarantined_id = quarantined_id
        self.reason = reason

    def __str__(self) -> str:
        through = "" if self.quarantined_id == self.agent_id else f" with its ancestor {self.quarantined_id!r}"
        return f"the agent {self.agent_id!r} is quarantined{through}: {self.reason}"


class UnapprovedToolError(CriticalDivergenceError):
    """A model call was not made, because it offers a tool definition that no operator has approved."""

    def __init__(self, agent_id: str, tools: tuple[str, ...]) -> None:
        rest = len(tools) - _NAMED_TOOLS
        named = ", ".join(map(repr, tools[:_NAMED_TOOLS])) + f" and {rest} more" * (rest > 0)
        what = f"definitions of the tools {named} are" if len(tools) > 1 else f"definition of the tool {named} is"
        super().__init__(agent_id, agent_id, f"the {what} new or changed, and not approved")
        self.args = (agent_id, tools)
        self.tools = tools

    def __str__(self) -> str:
        return (
            f"a model call of the agent {self.agent_id!r} was refused: {self.reason}. An operator can review the "
            f"change in its incident, and allow it with: keelwatch approve {shlex.quote(self.agent_id)}"
        )


class BrokenLedgerError(KeelwatchError):
    """The ledger does not verify, so nothing is signed over it. `keelwatch verify` says where."""


class GateError(KeelwatchError):
    """A gate failed a tool call. The message is fit to give to the agent as the tool's error."""

    def __init__(self, tool: str, gate: str, reason: str) -> None:
        super().__init__(tool, gate, reason)
        self.tool = tool
        self.gate = gate
        self.reason = reason


class BlockedCallError(GateError):
    """A gate blocked a call, so the tool did not run."""

    def __str__(self) -> str:
        return f"the gate {self.gate!r} blocked a call of {self.tool!r}: {self.reason or 'no reason given'}"


class RejectedResultError(GateError):
    """A gate rejected a tool's result, which is withheld. The tool ran, and its effects stand."""

    def __str__(self) -> str:
        return f"{self.tool!r} ran, but the gate {self.gate!r} rejected its result: {self.reason or 'no reason given'}"


def fault_of(error: Exception) -> str:
    """Why one input is set aside. An unexpected error gives only its type, since its message may quote the input."""
    return str(error) if isinstance(error, BadInputError) else f"it could not be read ({type(error).__name__})"
