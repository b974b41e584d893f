#!/usr/bin/env bash
# Installs Spark and starts a standalone master with two one-core workers on 127.0.0.1. Runs a command, and stops them.
#
#   scripts/spark.sh sh -c 'shardmill load visits visits.csv --engine $SPARK_MASTER'
#
# The command finds spark-submit on its PATH, and its environment has:
#   SPARK_MASTER             the master's spark:// address
#   SPARK_HOME               Spark's folder
#   SPARK_CONF_DIR           settings for drivers, sized for this cluster
#   PYSPARK_PYTHON           a Python with pyspark, pyarrow and pytest
#   SPARK_WORKER_PID_FILES   two files, separated by a colon, each with a worker's process id. If that process is
#                            killed, another is started
#
# The workers get none of the caller's AWS_ variables, as on a real cluster. Needs Java 25, curl and Python 3.14.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }

packages=(pyspark==4.3.0 pyarrow==27.0.0 pytest==9.2.0)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill/spark-$(echo "${packages[@]}" | cksum | cut -d' ' -f1)
if [ ! -f "$venv/installed" ]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check "${packages[@]}" >&2
  touch "$venv/installed"
fi

# Not mktemp's letters: Spark refuses Java options in which they happen to spell Xmx.
work=${TMPDIR:-/tmp}/shardmill-spark-$$-$RANDOM$RANDOM
mkdir -m 700 "$work"
keepers=()
stop() {
  {
    # Each keeper leads a process group, which holds its daemon and that daemon's executors.
    for keeper in "${keepers[@]}"; do kill -KILL -- "-$keeper" && wait "$keeper" || true; done
  } 2>/dev/null
  rm -rf "$work"
}
trap stop EXIT

read -r port web_port web_ports < <(free_ports 4)

SPARK_HOME=$(echo "$venv"/lib/python3*/site-packages/pyspark)
export SPARK_HOME SPARK_MASTER=spark://127.0.0.1:$port SPARK_CONF_DIR=$work/conf PYSPARK_PYTHON=$venv/bin/python
export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=127.0.0.1 SPARK_LOCAL_DIRS=$work/local
export SPARK_WORKER_PID_FILES=$work/worker-1.pid:$work/worker-2.pid PATH=$SPARK_HOME/bin:$PATH

# Only processes that do no work on rows go without the optimising compiler.
java_options="-XX:-UsePerfData -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir=$work/local"
light="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
export SPARK_LAUNCHER_OPTS=$light
mkdir "$SPARK_CONF_DIR" "$SPARK_LOCAL_DIRS"
cat >"$SPARK_CONF_DIR/spark-defaults.conf" <<END
spark.driver.host 127.0.0.1
spark.driver.memory 1g
spark.driver.extraJavaOptions $java_options $light
spark.executor.memory 1g
spark.executor.extraJavaOptions $java_options
spark.scheduler.minRegisteredResourcesRatio 1
spark.sql.warehouse.dir $work/warehouse
spark.ui.enabled false
spark.ui.showConsoleProgress false
END
cat >"$SPARK_CONF_DIR/log4j2.properties" <<END
rootLogger.level = warn
rootLogger.appenderRef.stderr.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1}: %m%n%ex
END

# Keeps one of Spark's daemons running: keep NAME CLASS ARGUMENT...
keep() {
  set -m
  (
    set +m
    unset "${!AWS_@}"
    export SPARK_DAEMON_MEMORY=256m SPARK_DAEMON_JAVA_OPTS="$java_options $light -Dspark.master.rest.enabled=false"
    # A worker that calls before the master listens would otherwise wait five seconds or more to call again.
    [ "$1" = master ] || until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do sleep 0.1; done
    while true; do
      spark-class "org.apache.spark.deploy.$2" --host 127.0.0.1 "${@:3}" &
      echo $! >"$work/$1.pid"
      wait $! || sleep 0.3
    done
  ) </dev/null >>"$work/output.log" 2>&1 &
  keepers+=($!)
  set +m
}

keep master master.Master --port "$port" --webui-port "$web_port"
number=0
for each in $web_ports; do
  name=worker-$((++number))
  keep "$name" worker.Worker --webui-port "$each" --cores 1 --memory 2g --work-dir "$work/$name" "$SPARK_MASTER"
done

has_workers() {
  curl --silent --noproxy '*' "http://127.0.0.1:$web_port/json/" | grep '"aliveworkers" *: *2'
}
await Spark 120 "$work/output.log" '' has_workers

"$@"
