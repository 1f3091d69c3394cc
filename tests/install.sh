#!/usr/bin/env bash
# Installs the last commit outside the checkout, from its packages and from a git URL, and uses it
# as the README says. To keep the builds for another run, name a directory for them.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server" || true; rm -rf "$work"' EXIT

CARGO_TARGET_DIR=$(realpath -m "${1:-$work/target}")
export CARGO_TARGET_DIR CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
unset "${!PLAUDIT_@}"
cd "$work"

fail() {
  echo "error: $*" >&2
  exit 1
}

expect() {
  local expected=$1 output
  shift
  output=$("$@")
  [ "$output" = "$expected" ] || fail "$* gave $output, not $expected"
}

# Starts the program installed under the directory $1, with its data there, on a free port.
start() {
  : >"$1/log"
  (cd "$1" && exec bin/plaudit serve --listen 127.0.0.1:0 --http off 2>>log) &
  server=$!
  for _ in {1..300}; do
    address=$(sed -n 's/.*ready address=\([^ ]*\).*/\1/p' "$1/log")
    [ -z "$address" ] || return 0
    sleep 0.1
  done
  fail "the server did not start: $(cat "$1/log")"
}

stop() {
  kill "$server"
  wait "$server"
  server=
}

keeps_a_like() {
  start "$1"
  expect '[1, 1, 1]' "$1/bin/plaudit" cli --addr "$address" LIKE post 42 ann
  stop
  start "$1"
  expect '[[1, 1], [0, 0]]' "$1/bin/plaudit" cli --addr "$address" FEED post ann 42 43
  stop
}

# Not a clone: the checkout may be shallow, and Cargo cannot fetch from such a repository.
git init --quiet source
git -C "$checkout" archive HEAD | tar -xm -C source
git -C source add --all --force
git -C source -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign --message Copy

echo "== Packages"
crates=(plaudit-protocol plaudit-wal plaudit-client plaudit)
(cd source && cargo package --locked "${crates[@]/#/--package=}")
version=$(cd source && cargo pkgid plaudit | sed 's/.*[@#]//')
# The unpacked libraries stand in for published ones, for every project under packages/.
mkdir -p packages/.cargo
echo '[patch.crates-io]' >packages/.cargo/config.toml
for crate in "${crates[@]}"; do
  mkdir "packages/$crate"
  tar -xmf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "packages/$crate" --strip-components 1
  for file in README.md LICENSE-MIT LICENSE-APACHE; do
    [ -s "packages/$crate/$file" ] || fail "the package $crate has no $file"
  done
  [ "$crate" = plaudit ] || echo "$crate.path = '$crate'" >>packages/.cargo/config.toml
done

echo "== The program, from its package"
(cd packages/plaudit && cargo update --workspace && cargo install --locked --debug --path . --root "$work/from-package")
keeps_a_like from-package

echo "== The program, from git"
cargo install --locked --debug --git "file://$work/source" --root from-git plaudit
keeps_a_like from-git

echo "== The README's example, in a new project"
start from-git
cargo new --quiet --vcs none packages/example
# The same versions as were just built.
cp source/Cargo.lock packages/example/
cat >>packages/example/Cargo.toml <<TOML
plaudit-client = "$version"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
TOML
awk '/^```/ { is_rust = $0 == "```rust"; next } is_rust' source/README.md |
  sed "s/127.0.0.1:7420/$address/" >packages/example/src/main.rs
(cd packages/example && expect $'2 likes, liked: true\n0 likes, liked: false' cargo run)
stop

echo "Every installation works."
