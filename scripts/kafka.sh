#!/usr/bin/env bash
# Installs Kafka and starts one empty broker on 127.0.0.1. Runs a command, and stops the broker.
#
#   scripts/kafka.sh sh -c 'kcat -b $KAFKA_BROKER -L'
#
# The command's environment has:
#   KAFKA_BROKER          a listener without TLS or login
#   KAFKA_SECURE_BROKER   one with TLS, by the certificate in KAFKA_CA_FILE, and SCRAM-SHA-256 for tester:testsecret
#   KAFKA_PID_FILE        the broker's process id. If that process is killed, another is started on the same data
#
# Needs Maven, Java 25, openssl and Python 3.14.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }

pom=$(dirname "$0")/kafka-pom.xml
jars=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill/kafka-$(cksum <"$pom" | cut -d' ' -f1)
if [ ! -f "$jars/installed" ]; then
  mvn --quiet --batch-mode --file "$pom" dependency:copy-dependencies "-DoutputDirectory=$jars" >&2
  touch "$jars/installed"
fi

work=$(mktemp -d)
keeper=
stop() {
  [ -z "$keeper" ] || { kill -KILL "$keeper" "$(cat "$work/pid")" && wait "$keeper"; } 2>/dev/null || true
  rm -rf "$work"
}
trap stop EXIT

read -r port secure_port controller_port < <(free_ports 3)

openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 \
  -keyout "$work/key.pem" -out "$work/ca.pem" 2>/dev/null
cat "$work/key.pem" "$work/ca.pem" >"$work/keystore.pem"
cat >"$work/broker.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,SECURE://127.0.0.1:$secure_port,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=PLAINTEXT://127.0.0.1:$port,SECURE://127.0.0.1:$secure_port
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.secure.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.type=PEM
ssl.keystore.location=$work/keystore.pem
log.dirs=$work/data
num.partitions=4
message.max.bytes=20000000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
END

java=(java -Xmx512m -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true "-Djava.io.tmpdir=$work" -cp "$jars/*")
"${java[@]}" kafka.tools.StorageTool format --cluster-id "$(openssl rand -hex 10)AA" --config "$work/broker.properties" \
  --add-scram 'SCRAM-SHA-256=[name=tester,password=testsecret]' >"$work/output.log" 2>&1 || { cat "$work/output.log" >&2; exit 1; }
while true; do
  "${java[@]}" kafka.Kafka "$work/broker.properties" &
  echo $! >"$work/pid"
  wait $! || sleep 0.3
done </dev/null >>"$work/output.log" 2>&1 &
keeper=$!

await Kafka 120 "$work/output.log" '' grep --quiet 'Kafka Server started' "$work/output.log"

export KAFKA_BROKER=127.0.0.1:$port KAFKA_SECURE_BROKER=127.0.0.1:$secure_port
export KAFKA_CA_FILE=$work/ca.pem KAFKA_PID_FILE=$work/pid
"$@"
