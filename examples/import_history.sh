#!/bin/sh
# Imports a trace that was downloaded from Langfuse. Its agent, conversation and tool call need no options.
set -eu

keelwatch replay "$(dirname "$0")/import_history.json" "$@"
