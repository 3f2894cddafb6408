"""Commands to put to the gates. None is ever run."""

from pathlib import Path

from keelwatch.gates.base import ToolCall
from keelwatch.gates.builtin import BuiltIn
from keelwatch.gates.running import run_gates
from keelwatch.gates.settings import BY_NAME


def commands(name):
    found = []
    for line in Path(__file__).with_name(f"{name}.txt").read_text().splitlines():
        if line.startswith("|"):
            found[-1] += "\n" + line[2:]
        elif line and not line.startswith("#"):
            found.append(line)
    return found


def gate(name, **settings):
    """A function from a command, or a tool's name and arguments, to the gate's result. A gate must not crash."""
    made = BuiltIn(BY_NAME[name](name=name, **settings).model_dump(mode="json"))

    def ask(shell=None, /, *, tool="bash", at=".", **arguments):
        call = ToolCall(tool, arguments if shell is None else {"command": shell}, cwd=str(at))
        (result,) = run_gates([made], call, "pre")
        assert "the gate raised" not in result.message, (call, made(call, "pre"))
        return result

    return ask


def kernel_file(folder, gates, name="gated", extends="default"):
    path = folder / f"{name}_kernel.yaml"
    path.write_text(f"name: {name}\nextends: {extends}\ngates: {gates}\n")
    return path
