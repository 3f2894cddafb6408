#!/bin/sh
# Writes random passwords for docker-compose.yml to .env, or to the file named. It never replaces one.
set -eu
file=${1:-"$(dirname "$0")/../.env"}
if [ -e "$file" ]; then
    echo "$file exists already, and was left as it is." >&2
    exit 0
fi
umask 077
for name in KEELWATCH_API_KEY REDIS_PASSWORD CLICKHOUSE_PASSWORD; do
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote $file. Its KEELWATCH_API_KEY is the first admin key."
