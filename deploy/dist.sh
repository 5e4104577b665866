#!/usr/bin/env bash
# Usage: deploy/dist.sh VERSION FOLDER [OS/ARCH...]
# Writes an archive for each platform, and SHA256SUMS, into FOLDER.
set -euo pipefail

(($# >= 2)) && [[ $1 =~ ^[A-Za-z0-9.+_-]+$ ]] || {
  echo "usage: deploy/dist.sh VERSION FOLDER [OS/ARCH...], with a version such as v1.2.0" >&2
  exit 2
}
version=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

cd "$(dirname "${BASH_SOURCE[0]}")/.."
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
archives=()
for platform; do
  name=shunt_${version}_${platform/\//_}
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -trimpath -tags=grpcnotrace -ldflags "-s -w -X main.version=$version" -o "$staging/$name/shunt" ./services/cmd/shunt
  cp -R docs deploy/examples deploy/monitoring "$staging/$name"
  find . -maxdepth 1 \( -name README.md -o -name 'LICENSE*' \) -exec cp {} "$staging/$name" \;
  tar -C "$staging" -czf "$out/$name.tar.gz" "$name"
  archives+=("$name.tar.gz")
done
cd "$out"
shasum -a 256 "${archives[@]}" | tee SHA256SUMS
