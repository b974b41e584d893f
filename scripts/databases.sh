#!/usr/bin/env bash
# Installs PostgreSQL and MariaDB and starts them, empty, on 127.0.0.1. Runs a command, and stops them.
#
#   scripts/databases.sh sh -c 'psql $POSTGRES_URL -c "select 1"'
#
# The command's environment has:
#   POSTGRES_URL, MYSQL_URL   a database of each, with its user and password
#   DATABASE_CA_FILE          the certificate by which both offer TLS
#
# Needs openssl and Python 3.14, and Debian's apt-get if a server is missing.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }

find_servers() {
  local folders=(/usr/lib/postgresql/*/bin)
  PATH=$PATH:/usr/sbin:${folders[-1]}
  hash initdb postgres psql mariadbd mariadb mariadb-install-db 2>/dev/null
}
if ! find_servers; then
  apt-get update >&2
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    postgresql mariadb-server-core mariadb-client-core >&2
  find_servers
fi
unset "${!PG@}" "${!MYSQL_@}"

work=$(mktemp -d)
pids=()
stop() {
  # Their data is thrown away. On this signal PostgreSQL ends its sessions and leaves at once.
  [ -z "${pids[0]:-}" ] || kill -QUIT "${pids[0]}" 2>/dev/null || true
  [ -z "${pids[1]:-}" ] || kill -KILL "${pids[1]}" 2>/dev/null || true
  wait 2>/dev/null
  rm -rf "$work"
}
trap stop EXIT

read -r postgres_port mysql_port < <(free_ports 2)

pushd "$work" >/dev/null
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
openssl req -x509 "${key[@]}" -subj /CN=tests -keyout ca.key -out ca.pem 2>/dev/null
openssl req -x509 "${key[@]}" -subj /CN=127.0.0.1 -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
echo testsecret >password
echo "CREATE DATABASE tests CHARACTER SET utf8mb4;
GRANT ALL ON *.* TO tester@'127.0.0.1' IDENTIFIED BY 'testsecret';" >users.sql
as_user=()
if ((EUID == 0)); then
  # They refuse to run as root.
  chown -R nobody:nogroup .
  as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi

mariadb=(--no-defaults "--datadir=$work/mysql" --innodb-log-file-size=32M --innodb-flush-log-at-trx-commit=0)
{
  "${as_user[@]}" initdb --no-sync --username tester --pwfile password --auth scram-sha-256 --encoding UTF8 --locale C postgres &&
    "${as_user[@]}" mariadb-install-db "${mariadb[@]}" --skip-test-db
} >output.log 2>&1 || { cat output.log >&2; exit 1; }
"${as_user[@]}" postgres -D postgres -h 127.0.0.1 -p "$postgres_port" -k '' -c fsync=off \
  -c ssl=on -c "ssl_cert_file=$work/server.pem" -c "ssl_key_file=$work/server.key" </dev/null >>output.log 2>&1 &
pids+=($!)
"${as_user[@]}" mariadbd "${mariadb[@]}" --bind-address=127.0.0.1 "--port=$mysql_port" "--socket=$work/mysql.socket" \
  --skip-name-resolve "--init-file=$work/users.sql" "--ssl-cert=$work/server.pem" "--ssl-key=$work/server.key" \
  </dev/null >>output.log 2>&1 &
pids+=($!)
popd >/dev/null

export POSTGRES_URL=postgres://tester:testsecret@127.0.0.1:$postgres_port/postgres
export MYSQL_URL=mysql://tester:testsecret@127.0.0.1:$mysql_port/tests
export DATABASE_CA_FILE=$work/ca.pem
are_ready() {
  psql "$POSTGRES_URL" -c 'select 1' &&
    mariadb --no-defaults -h 127.0.0.1 -P "$mysql_port" -u tester -ptestsecret tests -e 'select 1'
}
await "A database" 120 "$work/output.log" "${pids[*]}" are_ready

"$@"
