#!/usr/bin/env bash
# Installs OpenSearch and starts it, empty, on 127.0.0.1. Runs a command with its address in OPENSEARCH_URL, and stops it.
#
#   scripts/opensearch.sh sh -c 'curl $OPENSEARCH_URL'
#
# OPENSEARCH_HEAP sets the size of its heap (512m). Needs micromamba and curl.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }

version=3.5.0
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill/opensearch-$version
home=$prefix/libexec/opensearch
heap=${OPENSEARCH_HEAP:-512m}

if [ ! -f "$prefix/installed" ]; then
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "opensearch=$version" >&2
  mkdir -p "$home/plugins"
  touch "$prefix/installed"
fi

work=$(mktemp -d)
pid=
stop() {
  # Its data is thrown away, so it needs no time to shut down.
  [ -z "$pid" ] || { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
  rm -rf "$work"
}
trap stop EXIT

mkdir "$work"/{data,logs,tmp}
as_user=()
if ((EUID == 0)); then
  # It refuses to run as root, and another user cannot reach root's home folder.
  cp --archive --link "$prefix" "$work/prefix" 2>/dev/null || cp --archive --remove-destination "$prefix/." "$work/prefix"
  prefix=$work/prefix home=$work/prefix/libexec/opensearch
  as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi

cp -r "$home/config" "$work/config"
sed -i "s|logs/|$work/logs/|" "$work/config/jvm.options"
# Port 0 is any free one, which it then writes to a file.
cat >"$work/config/opensearch.yml" <<END
discovery.type: single-node
network.host: 127.0.0.1
http.port: 0
transport.port: 0
node.portsfile: true
path.data: $work/data
path.logs: $work/logs
cluster.routing.allocation.disk.threshold_enabled: false
END
((EUID)) || { chown nobody:nogroup "$work"; chown -R nobody:nogroup "$work"/{config,data,logs,tmp}; }

(
  cd "$work"
  export OPENSEARCH_JAVA_HOME=$prefix/lib/jvm OPENSEARCH_PATH_CONF=$work/config OPENSEARCH_TMPDIR=$work/tmp
  OPENSEARCH_JAVA_OPTS="-Xms$heap -Xmx$heap" exec "${as_user[@]}" "$home/bin/opensearch"
) </dev/null >"$work/output.log" 2>&1 &
pid=$!

is_ready() {
  [ -s "$work/logs/http.ports" ] && OPENSEARCH_URL=http://$(head -n 1 "$work/logs/http.ports") &&
    curl --fail --silent --noproxy '*' "$OPENSEARCH_URL/_cluster/health?wait_for_status=yellow" >/dev/null
}
await OpenSearch 180 "$work/output.log" "$pid" is_ready

export OPENSEARCH_URL
"$@"
