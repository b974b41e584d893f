#!/usr/bin/env bash
# Installs and starts MinIO, HDFS, PostgreSQL, MariaDB, OpenSearch, Kafka and Spark on 127.0.0.1, runs the tests that
# need them or Postgres clients, and stops them.
#
#   scripts/test-servers.sh              run the tests
#   scripts/test-servers.sh COMMAND...   run COMMAND instead, with the servers' addresses in its environment
#
# Needs micromamba, Maven, Java 25, curl, openssl and Python 3.14.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill
hdfs=$cache/hdfs-$(cksum <scripts/hdfs-pom.xml | cut -d' ' -f1)
jdbc_driver=org.postgresql:postgresql:42.7.15
python_clients=("psycopg[binary]==3.3.11" SQLAlchemy==2.1.11)
clients=$cache/pg-clients-$(echo "$jdbc_driver" "${python_clients[@]}" | cksum | cut -d' ' -f1)
work=$(mktemp -d)
pids=()

stop_servers() {
  for pid in "${pids[@]}"; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$work"
}
trap stop_servers EXIT

install_hdfs() {
  [ -f "$hdfs/installed" ] && return
  mvn --quiet --batch-mode --file scripts/hdfs-pom.xml dependency:copy-dependencies "-DoutputDirectory=$hdfs"
  touch "$hdfs/installed"
}

install_postgres_clients() {
  [ -f "$clients/installed" ] && return
  rm -rf "$clients"
  python3 -m venv "$clients/python"
  "$clients/python/bin/pip" install --quiet "${python_clients[@]}"
  mvn --quiet --batch-mode dependency:copy "-Dartifact=$jdbc_driver" "-DoutputDirectory=$clients"
  command -v psql >/dev/null || micromamba create --quiet --yes --prefix "$clients/psql" --channel conda-forge postgresql=18
  touch "$clients/installed"
}

# Starts a server in the background: start NAME COMMAND...
start() {
  "${@:2}" >"$work/$1.log" 2>&1 &
  pids+=($!)
}

read -r name_port name_web_port data_port data_web_port data_ipc_port < <(free_ports 5)

# Succeeds if the NameNode's status shows this text.
namenode_says() {
  curl --fail --silent --noproxy '*' \
    "http://127.0.0.1:$name_web_port/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState" | grep "$1"
}

start_hdfs() {
  # The daemons insist on folders for their web pages, which the jars leave out.
  mkdir -p "$work"/conf/webapps/{hdfs,datanode,static}
  {
    echo '<configuration>'
    printf '<property><name>%s</name><value>%s</value></property>\n' \
      fs.defaultFS "hdfs://127.0.0.1:$name_port" \
      hadoop.tmp.dir "$work/hdfs" \
      dfs.replication 1 \
      dfs.namenode.http-address "127.0.0.1:$name_web_port" \
      dfs.datanode.hostname 127.0.0.1 \
      dfs.datanode.address "127.0.0.1:$data_port" \
      dfs.datanode.http.address "127.0.0.1:$data_web_port" \
      dfs.datanode.ipc.address "127.0.0.1:$data_ipc_port"
    echo '</configuration>'
  } | tee "$work/conf/core-site.xml" >"$work/conf/hdfs-site.xml"
  printf '%s\n' log4j.rootLogger=WARN,out log4j.appender.out=org.apache.log4j.ConsoleAppender \
    log4j.appender.out.layout=org.apache.log4j.SimpleLayout >"$work/conf/log4j.properties"
  local java=(java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true
    "-Djava.io.tmpdir=$work" -cp "$work/conf:$hdfs/*")
  local daemons=org.apache.hadoop.hdfs.server
  "${java[@]}" $daemons.namenode.NameNode -format >"$work/format.log" 2>&1 || { cat "$work/format.log" >&2; exit 1; }
  start namenode "${java[@]}" $daemons.namenode.NameNode
  await namenode 180 "$work/namenode.log" "${pids[-1]}" namenode_says '"FSState" : "Operational"'
  start datanode "${java[@]}" $daemons.datanode.DataNode
  await datanode 180 "$work/datanode.log" "${pids[-1]}" namenode_says '"NumLiveDataNodes" : 1'
}

mkdir -p "$cache"
install_hdfs
install_postgres_clients
start_hdfs

# Nothing of the user's own cloud or cluster may reach the tests.
unset "${!HADOOP_@}" "${!PG@}"
export SHARDMILL_TEST_HDFS=hdfs://127.0.0.1:$name_port
export SHARDMILL_TEST_CLIENTS=$clients PATH=$PATH:$clients/psql/bin
export SHARDMILL_CACHE_DIR=$work/cache

# One after the other, since some of the former kill Spark's workers.
tests='cargo test --locked --workspace --tests -- --ignored servers:: &&
  SHARDMILL_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}")/debug/shardmill "$PYSPARK_PYTHON" -m pytest -p no:cacheprovider'
(($#)) || set -- sh -c "$tests"
scripts/minio.sh scripts/databases.sh scripts/opensearch.sh scripts/kafka.sh scripts/spark.sh "$@"
