#!/usr/bin/env bash
# Usage: deploy/stand-ins.sh COMMAND [ARGUMENT...]
#
# Runs a command against a Docker engine that has no registry to pull from. The script starts that engine in
# its own network namespace, and loads stand-ins into it. A stand-in is an image that is built from this
# machine's programs, and tagged with a name that compose.yaml or the Dockerfile asks for. The engine and its
# images are removed afterwards. The script needs Debian, root and micromamba.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${SHUNT_SERVERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shunt/servers}
tools=$cache/compose-5.5.1
namespace=shunt-stack-$$
engine=''

log() { echo "stand-ins.sh: $*" >&2; }

install_tools() {
  "$here/servers.sh" install kafka redis opensearch
  if ! dpkg -s docker.io iptables iproute2 busybox curl prometheus >/dev/null 2>&1; then
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends docker.io iptables iproute2 busybox curl prometheus
  fi
  [[ -x $tools/bin/grpcurl ]] || micromamba create -q -y -p "$tools" -c conda-forge docker-compose=5.5.1 grpcurl
  mkdir -p "$DOCKER_CONFIG/cli-plugins"
  ln -s "$tools/bin/docker-compose" "$DOCKER_CONFIG/cli-plugins/"
}

start_engine() {
  ip netns add "$namespace"
  ip -n "$namespace" link set lo up
  echo '{}' >"$scratch/daemon.json"
  nsenter --net="/run/netns/$namespace" dockerd --config-file "$scratch/daemon.json" --host "$DOCKER_HOST" \
    --data-root "$scratch/data" --exec-root "$scratch/run" --pidfile "$scratch/pid" >"$scratch/log" 2>&1 &
  engine=$!
  until docker version >/dev/null 2>&1; do
    kill -0 "$engine" 2>/dev/null || { log "the engine did not start:" && tail "$scratch/log" >&2 && exit 1; }
    sleep 0.5
  done
}

clean_up() {
  if [[ $engine ]] && kill "$engine" 2>/dev/null; then wait "$engine" || true; fi
  ip netns delete "$namespace" 2>/dev/null || true
  if mountpoint -q "$scratch/run/netns/default"; then umount "$scratch/run/netns/default"; fi
  rm -rf --one-file-system "$scratch"
}

# with_libraries FILE... lists files and the shared libraries that they load.
with_libraries() {
  printf '%s\n' "$@"
  ldd "$@" 2>/dev/null | grep -oP '\s\K/\S+(?= \()' | grep -vF /../ || true
}

# stand_in NAME SCRIPT [INSTRUCTION...] builds an image that contains a shell, the files listed on standard
# input, and SCRIPT as /start. The image gets the tag that compose.yaml or the Dockerfile gives for NAME.
stand_in() {
  local name=$1 image root=$scratch/root changes=() instruction applet
  image=$(grep -ohP "(image:( &\w+)?|FROM) \K$name:\S+" "$here/compose.yaml" "$here/Dockerfile")
  log "making a stand-in for $image"
  rm -rf "$root"
  mkdir -p "$root"/{bin,tmp}
  chmod 1777 "$root/tmp"
  for applet in $(busybox --list); do echo '#!/usr/bin/busybox' >"$root/bin/$applet"; done
  printf '#!/usr/bin/bash\nset -e\n%s\n' "$2" >"$root/start"
  chmod +x "$root"/{start,bin/*}
  for instruction in 'ENV PATH=/usr/local/bin:/usr/bin:/bin' "${@:3}"; do changes+=(--change "$instruction"); done
  # The engine refuses an archive that has a path twice. A library may be listed both by itself and through
  # its folder, so duplicates are removed.
  { with_libraries /usr/bin/{bash,busybox} && cat; } | tr '\n' '\0' |
    find -L -files0-from - \( -name testdata -o -name '*_test.go' -o -path '*/go/test' -o -name jmods -o -type l \) -prune -o -print |
    sed -E 's|/(\.?/)+|/|g; s|^/||' | sort -u |
    tar -c --dereference --hard-dereference -C "$root" . -C / --no-recursion --verbatim-files-from -T - |
    docker import "${changes[@]}" - "$image" >/dev/null
}

# Like the official image, this one runs Kafka's wrapper, which turns the KAFKA_* variables into settings and
# formats the volume.
kafka_stand_in() {
  local java libs=$cache/kafka-$(cksum <"$here/kafka/pom.xml" | cut -d' ' -f1)/libs
  java=$(dirname "$(dirname "$(readlink -f "$(command -v java)")")")
  with_libraries "$java"/{bin/java,conf,lib} "$java"/lib/{libjava,libnet,libnio,libzip,server/libjvm}.so "$libs" |
    stand_in apache/kafka "
      java=($java/bin/java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp '$libs/*')
      mkdir -p /tmp/defaults /tmp/config
      touch /tmp/defaults/{server.properties,log4j2.yaml,tools-log4j2.yaml}
      [[ -e \$KAFKA_LOG_DIRS/meta.properties && -e /tmp/config/server.properties ]] ||
        \"\${java[@]}\" kafka.docker.KafkaDockerWrapper setup --default-configs-dir /tmp/defaults \
          --mounted-configs-dir /tmp/defaults --final-configs-dir /tmp/config || [[ -e \$KAFKA_LOG_DIRS/meta.properties ]]
      exec \"\${java[@]}\" kafka.Kafka /tmp/config/server.properties" 'CMD ["/start"]'
}

# Like the official image, this one turns protected mode off.
redis_stand_in() {
  with_libraries /usr/bin/redis-{server,cli} |
    stand_in redis 'exec "$@" --protected-mode no' 'WORKDIR /data' 'ENTRYPOINT ["/start"]'
}

prometheus_stand_in() {
  with_libraries /usr/bin/prometheus | stand_in prom/prometheus 'exec prometheus "$@"' 'ENTRYPOINT ["/start"]'
}

# Like the official image, this one passes each variable with a dot in its name to OpenSearch as a setting.
# OpenSearch runs as the user nobody, who owns the installed files, because it creates folders among those
# files.
opensearch_stand_in() {
  local prefix=(/var/cache/shunt/opensearch-*) data=/usr/share/opensearch/data
  with_libraries /usr/bin/curl "$prefix"/{libexec/opensearch,lib/jvm/{bin,conf,lib}} "$prefix"/lib/lib{z,stdc++,gcc_s}.so* \
    /usr/bin/setpriv /usr/bin/env /lib/*-linux-gnu/lib{dl.so.2,pthread.so.0,rt.so.1,m.so.6} |
    stand_in opensearchproject/opensearch "
      chown 65534 $data
      cp -r $prefix/libexec/opensearch/config /tmp && chown -R 65534 /tmp/config
      export OPENSEARCH_JAVA_HOME=$prefix/lib/jvm OPENSEARCH_PATH_CONF=/tmp/config
      OPENSEARCH_JAVA_OPTS+=' -XX:TieredStopAtLevel=1'
      sed -i /gc.log/d /tmp/config/jvm.options
      exec setpriv --reuid 65534 --regid 65534 --clear-groups $prefix/libexec/opensearch/bin/opensearch \
        -Enetwork.host=0.0.0.0 -Epath.data=$data -Epath.logs=/tmp/logs \$(env | sed -n 's/^[a-z_]*\.[a-z_.]*=/-E&/p')" 'CMD ["/start"]'
}

# The Go image also contains the downloaded modules, and the compiled packages that the build can reuse.
golang_stand_in() (
  cd "$here/.."
  export CGO_ENABLED=0
  {
    go env GOROOT
    echo /etc/ssl/certs/ca-certificates.crt
    go mod download -json | grep -oP '"(Zip|Info)": "\K[^"]+'
    find "$(go env GOMODCACHE)/cache/download" -name '*.mod' -o -name '*.ziphash'
    go list -trimpath -tags=grpcnotrace -deps -export -f '{{.Export}}' ./services/cmd/shunt | grep .
    find "$(go env GOCACHE)" -name '*-a'
  } | stand_in golang '' "ENV PATH=$(go env GOROOT)/bin:/usr/bin:/bin" \
    "ENV GOMODCACHE=$(go env GOMODCACHE) GOCACHE=$(go env GOCACHE) GOPROXY=off GOFLAGS=-buildvcs=false"
)

(($#)) && [[ $EUID == 0 ]] || { log "run this as root, with a command" && exit 2; }
scratch=$(mktemp -d)
trap clean_up EXIT
export DOCKER_HOST=unix://$scratch/socket DOCKER_CONFIG=$scratch/client PATH=$PATH:$tools/bin SHUNT_TEST_STACK=stand-ins
install_tools
start_engine
for name in golang kafka redis prometheus opensearch; do "${name}_stand_in"; done
nsenter --net="/run/netns/$namespace" "$@"
