#!/usr/bin/env bash
# Runs the tests that need more than Rust, after installing what they need. It needs root, on
# Debian or a system like it.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(faketime strace)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  apt-get install -y -qq "${packages[@]}"
fi

# In a mount namespace of their own, so that no failed test leaves a file system mounted.
unshare --mount cargo test --workspace --test suite -- --ignored
