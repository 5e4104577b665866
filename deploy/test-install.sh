#!/usr/bin/env bash
# Installs the last commit outside the checkout in each way that users can, and runs the database split
# example with each binary. A bare clone of the repository replaces the repository's public address.
set -euo pipefail

module=github.com/shunt-cdc/shunt
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
commit=$(git -C "$checkout" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
url=file://$scratch/shunt.git
git clone -q --bare "$checkout" shunt.git
git -C shunt.git update-ref refs/heads/under-test "$commit"
git clone -q --branch under-test "$url" clone

cat >changes.jsonl <<'END'
{"database":"shop","table":"order_info","type":"insert","ts":1,"data":{"id":1,"total":59.90}}
{"database":"shop","table":"order_info","type":"update","ts":2,"data":{"id":1,"total":49.90},"old":{"total":59.90}}
{"database":"shop","table":"order_info","type":"insert","ts":3,"data":{"id":2,"total":5}}
{"database":"shop","table":"user_info","type":"insert","ts":4,"data":{"id":7,"level":1}}
{"database":"shop","table":"user_info","type":"update","ts":5,"data":{"id":7,"level":2},"old":{"level":1}}
END

# expect_contains TEXT PART... fails unless TEXT contains each PART. A run of spaces in TEXT counts as one
# space.
expect_contains() {
  local part
  for part in "${@:2}"; do
    [[ $(tr -s ' ' <<<"$1") == *"$part"* ]] || { printf 'FAIL: expected %s in:\n%s\n' "$part" "$1" && exit 1; }
  done
}

# check METHOD BINARY VERSION EXAMPLES checks the version of an installed binary, and runs the example from
# the folder EXAMPLES. METHOD names the way of installing, for the output.
check() {
  expect_contains "$("$2" --version)" "$3"
  expect_contains "$("$2" demo --input changes.jsonl -c "$4/database-split.yaml" --tables FACT:TABLES=order_info --tables DIM:TABLES=user_info)" \
    'DWD_ORDER_INFO_I 2 {"id":1,"total":59.90}' 'DWD_ORDER_INFO_U 1 {"id":1,"total":49.90}' \
    'DIM:USER_INFO:{pk} 1 ' '{"id":7,"level":2}' $'\n0 dead letters'
  echo "ok: $1"
}

clone/deploy/dist.sh v0.0.0-test dist "$(go env GOOS)/$(go env GOARCH)" >/dev/null
(cd dist && shasum -a 256 --check --quiet SHA256SUMS)
mkdir archive
tar -C archive --strip-components 1 -xzf dist/*.tar.gz
check "from an archive" archive/shunt v0.0.0-test archive/examples

make -s -C clone install BINDIR="$scratch/made" VERSION=v0.0.0-made
check "from a clone" made/shunt v0.0.0-made clone/deploy/examples

# go install builds without the workspace, so services/go.mod must pin the current commit of gen/.
CGO_ENABLED=0 GOBIN=$scratch/got GOPRIVATE=$module GIT_CONFIG_COUNT=1 \
  GIT_CONFIG_KEY_0=url.$url.insteadOf GIT_CONFIG_VALUE_0=https://$module \
  go install -trimpath -tags=grpcnotrace "$module/services/cmd/shunt@$commit" ||
  { echo "FAIL: go install; if gen/ has changed, run make pin and commit" && exit 1; }
check "by go install" got/shunt "${commit:0:12}" clone/deploy/examples
echo "3 passed, 0 failed"
