#!/bin/sh
# Replays a spreadsheet's export. It names no agent, and one of its columns has a name of its own.
set -eu

keelwatch replay "$(dirname "$0")/replay_log.csv" --agent csv-bot --map "request=Customer said" "$@"
