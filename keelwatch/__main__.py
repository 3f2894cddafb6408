"""Where the `keelwatch` command starts."""

import sys


def main() -> None:
    # The hook runs before each of an agent's tool calls, and loading click would be a quarter of its time.
    if sys.argv[1:] == ["hook", "claude-code"]:
        from keelwatch.producers.claude_code.process import run

        run()
    from keelwatch import cli

    cli.main()


if __name__ == "__main__":
    main()
