#!/usr/bin/env bash
# Installs MinIO and starts it on 127.0.0.1 with one empty bucket. Runs a command, and stops it.
#
#   scripts/minio.sh sh -c 'shardmill list --store $SHARDMILL_TEST_S3'
#
# The command's environment has the bucket's URL in SHARDMILL_TEST_S3, and no AWS_* variables but this server's.
#
# Needs micromamba, curl and Python 3.14.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }

version=2025.01.20
minio=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill/minio-$version
if [ ! -f "$minio/installed" ]; then
  rm -rf "$minio"
  micromamba create --quiet --yes --prefix "$minio" --channel conda-forge "minio-server=$version" >&2
  touch "$minio/installed"
fi

work=$(mktemp -d)
port=$(free_ports 1)
# A folder in MinIO's data folder is a bucket.
mkdir -p "$work/data/tests"
MINIO_ROOT_USER=testkey MINIO_ROOT_PASSWORD=testsecret MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
  "$minio/bin/minio" server --address "127.0.0.1:$port" --certs-dir "$work/certs" "$work/data" </dev/null >"$work/output.log" 2>&1 &
server=$!
trap '{ kill "$server" && wait "$server"; } 2>/dev/null || true; rm -rf "$work"' EXIT

await MinIO 120 "$work/output.log" "$server" \
  curl --fail --silent --noproxy '*' "http://127.0.0.1:$port/minio/health/cluster"

unset "${!AWS_@}"
export AWS_ENDPOINT_URL=http://127.0.0.1:$port AWS_ACCESS_KEY_ID=testkey AWS_SECRET_ACCESS_KEY=testsecret
export AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true SHARDMILL_TEST_S3=s3://tests
"$@"
