#!/usr/bin/env bash
# Sends 5,000 decisions through the pipeline, and counts them at both ends. From the repository's root:
#
#   scripts/kafka.sh scripts/opensearch.sh examples/decisions/run.sh [--stay]
#
# With --stay it keeps sending until Ctrl-C, for you to watch. For servers of your own, set KAFKA_BROKER and
# OPENSEARCH_URL. Needs `shardmill`, kcat, curl and Python 3.14. The dashboard is served on $PORT, or 8080.
set -euo pipefail
cd "$(dirname "$0")"
export OPENSEARCH_HOST=${OPENSEARCH_URL#*://}
server=127.0.0.1:${PORT:-8080}
SHARDMILL_STORE=$(mktemp -d)
export SHARDMILL_STORE
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -r "$SHARDMILL_STORE"' EXIT

send() { python3 decide.py "$1" | kcat -b "$KAFKA_BROKER" -t decisions -P; }
call() { curl --silent --fail --noproxy '*' "$@"; }

# Prints the answer to a request once it holds some text: await TEXT REQUEST...
await() {
  for _ in $(seq 120); do
    call "${@:2}" | grep -- "$1" && return
    sleep 0.5
  done
  echo "gave up waiting for $1 from ${*:2}" >&2
  return 1
}

send 1000
shardmill run --follow &
shardmill serve --listen "$server" &
send 4000
await '\[\[5000\]\]' "$server/v1/query" --data '{"sql": "select count(*) from decisions"}'
await '"count":5000' "$OPENSEARCH_URL/decisions/_count"
call --upload-file dashboard.json "$server/v1/dashboards/local/decisions" >/dev/null
echo "The dashboard is under Dashboards at http://$server/"

while [ "${1:-}" = --stay ] && sleep 1; do
  send 100
done
