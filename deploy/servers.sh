#!/usr/bin/env bash
# Real servers for tests, benchmarks and trying Shunt by hand. All listen on 127.0.0.1 only.
set -euo pipefail

usage() {
  cat <<'END'
Usage: deploy/servers.sh COMMAND

  up [opensearch]    Start Kafka on 9092 and Redis on 6379 (and OpenSearch on 9200) in the background
  down               Stop them and delete their data
  install [NAME...]  Install what is missing of kafka, redis, opensearch, postgres, mariadb, debezium,
                     chromium, which tests the flow page, and gcc, for the race detector (default: kafka redis)

One server in the foreground, with its data in DIR. The same command again restarts it.

  kafka DIR --port N --controller-port N [OPTION...] [PROPERTY=VALUE...]
      --transaction-version 1|2   Fixed when DIR is first used (default 2)
      --advertise HOST:PORT       What clients are told to dial, such as a proxy in front of --port
      --broker-port N             A listener for other brokers, so that they bypass that proxy
      --node-id N --voters LIST   One node of a cluster: 1@127.0.0.1:9093,2@127.0.0.1:9193,...
      --fast                      Full JIT and a 2 GB heap, for benchmarks; slower to start
  redis DIR --port N [REDIS-SERVER ARGUMENT...]
  sentinel DIR --port N --master-port N ['LINE OF SENTINEL.CONF'...]    The master is named "shunt"
  opensearch DIR --port N --transport-port N [SETTING=VALUE...]
  postgres DIR --port N                         With logical decoding; user postgres, no password
  mariadb DIR --port N                          With a row binlog; user root, no password
  debezium DIR --port N --brokers LIST PROPERTY=VALUE...    Kafka Connect, running one connector

  kafka-tool CLASS [ARGUMENT...]    For example org.apache.kafka.tools.TopicCommand --help

Downloads are kept in $SHUNT_SERVERS_CACHE (default ~/.cache/shunt/servers).
END
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
self=$here/servers.sh
cache=${SHUNT_SERVERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shunt/servers}
kafka_home=$cache/kafka-$(cksum <"$here/kafka/pom.xml" | cut -d' ' -f1)
debezium_home=$cache/debezium-$(cksum <"$here/debezium/pom.xml" | cut -d' ' -f1)
opensearch_version=3.5
# OpenSearch refuses to run as root, and other users cannot enter root's home. So root installs OpenSearch
# outside its home.
if [[ $EUID == 0 ]]; then opensearch_cache=/var/cache/shunt; else opensearch_cache=$cache; fi
opensearch_home=$opensearch_cache/opensearch-$opensearch_version

log() { echo "servers.sh: $*" >&2; }
die() { log "$@" && exit 1; }
has_program() { command -v "$1" >/dev/null; }

# ensure_program PROGRAM PACKAGE installs the Debian package unless PROGRAM is on the PATH.
ensure_program() {
  has_program "$1" && return
  has_program apt-get || die "$1 is missing: install it (Debian calls the package $2) and run this again"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
  log "installing $2"
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "$2" >&2
}

# wait_for_line FILE TEXT PID succeeds once the log holds TEXT, and fails if the process ends first.
wait_for_line() {
  local deadline=$((SECONDS + 180))
  until grep -qs "$2" "$1"; do
    kill -0 "$3" 2>/dev/null && ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

install() {
  mkdir -p "$cache"
  (
    # Several test binaries may run this at the same time, so a lock lets only one of them install.
    if has_program flock; then flock 9; fi
    for name; do
      case $name in
        kafka) fetch_jars kafka "$kafka_home" ;;
        redis | sentinel) ensure_program redis-server redis-server ;;
        opensearch) install_opensearch ;;
        postgres) install_postgres ;;
        # The core packages contain the programs, but install no system service.
        mariadb) PATH=$PATH:/usr/sbin ensure_program mariadbd mariadb-server-core && ensure_program mariadb mariadb-client-core ;;
        debezium) fetch_jars debezium "$debezium_home" ;;
        chromium) ensure_program chromium chromium ;;
        gcc) ensure_program gcc build-essential ;;
        *) die "cannot install \"$name\": the choices are kafka, redis, opensearch, postgres, mariadb, debezium, chromium and gcc" ;;
      esac
    done
  ) 9>"$cache/lock"
}

# fetch_jars NAME HOME copies the jars that NAME/pom.xml needs into HOME/libs, unless they are there.
fetch_jars() {
  ensure_program java default-jre-headless
  [[ -e $2/installed ]] && return
  ensure_program mvn maven
  log "fetching $1 from Maven Central into $2"
  mvn -B -q -f "$here/$1/pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$2/libs" -DmarkersDirectory="$2/markers" >&2
  touch "$2/installed"
  if [[ $1 == kafka ]]; then archive_kafka_classes; fi
}

# postgres_bin prints the folder of PostgreSQL's programs.
postgres_bin() {
  if has_program initdb; then dirname "$(command -v initdb)"; return; fi
  local programs=(/usr/lib/postgresql/*/bin/initdb)
  dirname "${programs[${#programs[@]} - 1]}"
}

install_postgres() {
  [[ -x $(postgres_bin)/initdb ]] && return
  ensure_program pg_createcluster postgresql-common
  # Without this setting, Debian's package would create a cluster on port 5432 and start it.
  local setting=/etc/postgresql-common/createcluster.d/shunt.conf root=(env)
  [[ $EUID == 0 ]] || root=(sudo)
  "${root[@]}" mkdir -p "$(dirname $setting)"
  echo 'create_main_cluster = false' | "${root[@]}" tee $setting >/dev/null
  ensure_program initdb postgresql
  "${root[@]}" rm $setting
}

# archive_kafka_classes runs a broker once and saves the JVM's class data archive, which shortens every later
# start. Kafka also works without the archive, so it is no error if the random port is in use.
archive_kafka_classes() {
  local dir port=$((4000 + RANDOM % 1000 * 2)) pid
  dir=$(mktemp -d)
  kafka_jvm=(-XX:ArchiveClassesAtExit="$dir/classes.jsa")
  run_kafka "$dir" --port "$port" --controller-port $((port + 1)) >"$dir/log" 2>&1 9>&- &
  pid=$!
  if wait_for_line "$dir/log" "Kafka Server started" "$pid"; then
    kill "$pid"
    wait "$pid" || true
    mv "$dir/classes.jsa" "$kafka_home/classes.jsa" || true
  else
    kill -9 "$pid" 2>/dev/null || true
  fi
  rm -rf "$dir"
}

install_opensearch() {
  [[ -e $opensearch_home/installed ]] && return
  has_program micromamba || die "OpenSearch comes from conda-forge: install micromamba and run this again"
  log "fetching OpenSearch from conda-forge into $opensearch_home"
  micromamba create -q -y -p "$opensearch_home" -c conda-forge "opensearch=$opensearch_version" >&2
  if [[ $EUID == 0 ]]; then chown -R nobody "$opensearch_home/libexec/opensearch"; fi
  touch "$opensearch_home/installed"
}

kafka_jvm=(-XX:SharedArchiveFile="$kafka_home/classes.jsa")
small_jvm=(-Xms128m -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# kafka_java LOG-LEVEL ARGUMENT... replaces this shell with a JVM that has Kafka's jars.
kafka_java() {
  exec java -Xshare:auto -Xlog:disable -XX:-UsePerfData "${kafka_jvm[@]}" -cp "$kafka_home/libs/*" \
    -Dorg.slf4j.simpleLogger.defaultLogLevel="$1" \
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info \
    -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
    "${@:2}"
}

run_kafka() {
  local dir=$1 port='' controller_port='' broker_port='' advertise='' node=1 voters='' transactions=2
  local jvm=("${small_jvm[@]}") extra=()
  shift
  while (($#)); do
    case $1 in
      --port) port=$2 && shift ;;
      --controller-port) controller_port=$2 && shift ;;
      --broker-port) broker_port=$2 && shift ;;
      --advertise) advertise=$2 && shift ;;
      --node-id) node=$2 && shift ;;
      --voters) voters=$2 && shift ;;
      --transaction-version) transactions=$2 && shift ;;
      --fast) jvm=(-Xms2g -Xmx2g -XX:+UseParallelGC) ;;
      [a-z]*=*) extra+=("$1") ;;
      *) die "kafka: \"$1\" is neither an option nor PROPERTY=VALUE" ;;
    esac
    shift
  done
  [[ $port && $controller_port ]] || die "kafka needs --port and --controller-port"
  voters=${voters:-$node@127.0.0.1:$controller_port}
  local nodes=${voters//[^@]/} inter_broker=CLIENT broker_listener=''
  local replicas=$((${#nodes} < 3 ? ${#nodes} : 3))
  if [[ $broker_port ]]; then inter_broker=BROKER broker_listener=,BROKER://127.0.0.1:$broker_port; fi

  mkdir -p "$dir"
  # If a property is set twice, the last line wins. So the caller's properties come last.
  cat >"$dir/server.properties" <<END
process.roles=broker,controller
node.id=$node
controller.quorum.voters=$voters
controller.listener.names=CONTROLLER
inter.broker.listener.name=$inter_broker
listeners=CLIENT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller_port$broker_listener
advertised.listeners=CLIENT://${advertise:-127.0.0.1:$port}$broker_listener
listener.security.protocol.map=CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs=$dir/data
auto.create.topics.enable=false
default.replication.factor=$replicas
min.insync.replicas=$((replicas / 2 + 1))
offsets.topic.replication.factor=$replicas
offsets.topic.num.partitions=$replicas
transaction.state.log.replication.factor=$replicas
transaction.state.log.min.isr=$((replicas / 2 + 1))
transaction.state.log.num.partitions=$replicas
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
$(printf '%s\n' ${extra[@]+"${extra[@]}"})
END
  if [[ ! -e $dir/data/meta.properties ]]; then
    (kafka_java warn "${small_jvm[@]}" kafka.tools.StorageTool format --config "$dir/server.properties" \
      --cluster-id c2h1bnQtdGVzdC1rYWZrYQ --feature "transaction.version=$transactions")
  fi
  kafka_java "${KAFKA_LOG_LEVEL:-warn}" "${jvm[@]}" kafka.Kafka "$dir/server.properties"
}

run_redis() {
  [[ ${2-} == --port && ${3-} ]] || die "redis needs DIR --port N"
  mkdir -p "$1"
  exec redis-server --bind 127.0.0.1 --dir "$1" --save '' "${@:2}"
}

run_sentinel() {
  [[ ${2-} == --port && ${4-} == --master-port && ${5-} ]] || die "sentinel needs DIR --port N --master-port N"
  mkdir -p "$1"
  # Sentinel writes its state into this file, so a restart must not overwrite the file.
  [[ -e $1/sentinel.conf ]] || printf '%s\n' "sentinel monitor shunt 127.0.0.1 $5 1" \
    "sentinel down-after-milliseconds shunt 1000" "sentinel failover-timeout shunt 5000" "${@:6}" >"$1/sentinel.conf"
  exec redis-server "$1/sentinel.conf" --sentinel --bind 127.0.0.1 --port "$3" --dir "$1"
}

# prepare_non_root DIR prepares for a server that refuses to run as root. It enters DIR, and sets run_as to a
# command prefix. For root, that prefix runs the server as the user nobody, who is given DIR.
prepare_non_root() {
  run_as=(env)
  if [[ $EUID == 0 ]]; then
    chown -R nobody "$1"
    run_as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups --pdeathsig keep)
  fi
  cd "$1"
}

run_postgres() {
  [[ ${2-} == --port && ${3-} ]] || die "postgres needs DIR --port N"
  prepare_non_root "$1"
  [[ -e data ]] || "${run_as[@]}" "$(postgres_bin)/initdb" -D data -U postgres -A trust -E UTF8 --locale C --no-sync >/dev/null
  exec "${run_as[@]}" "$(postgres_bin)/postgres" -D data -h 127.0.0.1 -p "$3" -k '' -c wal_level=logical -c fsync=off
}

run_mariadb() {
  [[ ${2-} == --port && ${3-} ]] || die "mariadb needs DIR --port N"
  local common=(--no-defaults --datadir="$1/data" --user="$(id -un)" --innodb-log-file-size=8M)
  PATH=$PATH:/usr/sbin
  [[ -e $1/data ]] || mariadb-install-db "${common[@]}" --auth-root-authentication-method=normal --skip-test-db >/dev/null
  exec mariadbd "${common[@]}" --bind-address=127.0.0.1 --port="$3" --socket="$1/socket" --character-set-server=utf8mb4 \
    --server-id=1 --log-bin=binlog --binlog-format=ROW --innodb-flush-log-at-trx-commit=0
}

run_debezium() {
  [[ ${2-} == --port && ${4-} == --brokers && ${6-} ]] || die "debezium needs DIR --port N --brokers LIST PROPERTY=VALUE..."
  cd "$1"
  printf '%s\n' "bootstrap.servers=$5" "listeners=http://127.0.0.1:$3" offset.storage.file.filename=offsets \
    plugin.discovery=service_load {key,value}.converter=org.apache.kafka.connect.json.JsonConverter >worker.properties
  printf '%s\n' name=debezium "${@:6}" >connector.properties
  exec java "${small_jvm[@]}" -XX:-UsePerfData -cp "$debezium_home/libs/*" \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.io.debezium.pipeline=info \
    org.apache.kafka.connect.cli.ConnectStandalone worker.properties connector.properties
}

run_opensearch() {
  [[ ${2-} == --port && ${4-} == --transport-port && ${5-} ]] || die "opensearch needs DIR --port N --transport-port N"
  local dir=$1 setting settings=()
  for setting in "${@:6}"; do settings+=("-E$setting"); done
  prepare_non_root "$dir"
  export OPENSEARCH_JAVA_HOME=$opensearch_home/lib/jvm OPENSEARCH_TMPDIR=$dir
  export OPENSEARCH_JAVA_OPTS=${OPENSEARCH_JAVA_OPTS:--Xms512m -Xmx512m -XX:TieredStopAtLevel=1}
  exec "${run_as[@]}" "$opensearch_home/libexec/opensearch/bin/opensearch" \
    -Enetwork.host=127.0.0.1 -Ehttp.port="$3" -Etransport.port="$5" -Epath.data="$dir/data" -Epath.logs="$dir/logs" \
    -Ediscovery.type=single-node -Ecluster.routing.allocation.disk.threshold_enabled=false \
    ${settings[@]+"${settings[@]}"}
}

# is_running NAME succeeds if the server that "up" started is still running. The system may have reused the
# process id, so the process's start time must match too.
is_running() {
  local pid started
  [[ -e $state/$1.pid ]] && read -r pid started <"$state/$1.pid" &&
    [[ $(ps -o lstart= -p "$pid" | xargs) == "$started" && $(ps -o stat= -p "$pid") != Z* ]]
}

# start_in_background NAME READY-TEXT --port N ARGUMENT... starts a server and waits until it serves.
start_in_background() {
  if ! is_running "$1"; then
    nohup "$self" "$1" "$state/$1" "${@:3}" >"$state/$1.log" 2>&1 </dev/null &
    echo "$! $(ps -o lstart= -p $! | xargs)" >"$state/$1.pid"
    wait_for_line "$state/$1.log" "$2" $! || die "$1 did not start:"$'\n'"$(tail -n 20 "$state/$1.log")"
  fi
  printf '%-10s 127.0.0.1:%s  log: %s\n' "$1" "$4" "$state/$1.log"
}

state=${SHUNT_SERVERS_STATE:-${TMPDIR:-/tmp}/shunt-servers-$EUID}

up() {
  install kafka redis "$@"
  mkdir -p "$state"
  [[ -O $state ]] || die "$state belongs to another user: set SHUNT_SERVERS_STATE to a folder of your own"
  start_in_background redis "Ready to accept connections" --port "${REDIS_PORT:-6379}"
  start_in_background kafka "Kafka Server started" --port "${KAFKA_PORT:-9092}" --controller-port $((${KAFKA_PORT:-9092} + 1))
  if [[ " $* " == *" opensearch "* ]]; then
    start_in_background opensearch "] started" --port "${OPENSEARCH_PORT:-9200}" --transport-port $((${OPENSEARCH_PORT:-9200} + 100))
  fi
}

down() {
  [[ -O $state ]] || return 0
  for name in opensearch kafka redis; do
    # The data is deleted next, so a graceful shutdown is not needed.
    if is_running $name; then kill -9 "$(cut -d' ' -f1 "$state/$name.pid")"; fi
    while is_running $name; do sleep 0.1; done
    rm -rf "${state:?}/$name" "$state/$name.pid" "$state/$name.log"
  done
}

command=${1-}
shift || true
case $command in
  up | down) "$command" "$@" ;;
  install) if (($#)); then install "$@"; else install kafka redis; fi ;;
  kafka | redis | sentinel | opensearch | postgres | mariadb | debezium)
    [[ ${1-} && $1 != -* ]] || die "$command needs a folder for its data"
    install "$command"
    mkdir -p "$1"
    "run_$command" "$(cd "$1" && pwd)" "${@:2}"
    ;;
  kafka-tool) install kafka && kafka_java warn "${small_jvm[@]}" "$@" ;;
  -h | --help | help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
