#!/usr/bin/env bash
# Runs the tests that need more than Rust, after installing what they need, mostly under .tools/.
# It needs root on Debian or a system like it, with Python, Node.js and micromamba or conda.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(chromium faketime mariadb-server postgresql strace)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  apt-get install -y -qq "${packages[@]}"
fi
if [ ! -x .tools/redis/bin/redis-cli ]; then
  "$(command -v micromamba || command -v conda)" create -qy -p "$PWD/.tools/redis" -c conda-forge redis-server=8
fi
if ! .tools/python/bin/python -c 'import redis' 2>/dev/null; then
  python3 -m venv .tools/python
  .tools/python/bin/pip install --quiet 'redis==8.*'
fi
node=.tools/node/node_modules/.bin
if [ ! -x $node/playwright-core ]; then
  npm install --silent --prefix .tools/node ioredis@6 redis@6 oxlint@1 playwright-core@1 typescript@5
fi
$node/oxlint --deny-warnings tests/clients server/src/http/page
$node/tsc --project tests/clients

cargo build --workspace --examples --quiet
# In a mount namespace of their own, so that no failed test leaves a file system mounted.
unshare --mount cargo test --workspace --test suite -- --ignored
