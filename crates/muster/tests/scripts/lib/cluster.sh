# shellcheck shell=bash
# What the scripts on the head of a test cluster have at hand. A script stops at its first failure.
set -eu
await() { until "$@"; do sleep 0.02; done; }
# The processes of the whole cluster that a launch may have left.
leftovers() { ps -e -o stat= -o comm= | awk '$1 !~ /Z/ && $2 ~ /^(muster|ssh$|srun|nap)/ { print $2 }'; }
all_gone() { [ -z "$(leftovers)" ]; }
