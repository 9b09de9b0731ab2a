# shellcheck shell=bash
# What the pool's tests have at hand. A script stops at its first failure, and the pool with it.
set -Eeu
export MUSTER_POOL=$PWD/pool
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
trap '[ $? = 0 ] || { m jobs; cat pool/state/pool.log; } >&2 || true; m pool stop 2>/dev/null || true' EXIT

m() { "$MUSTER" "$@"; }
submit() { m submit "$@" >/dev/null; }

# start LINE... starts a pool whose cluster file has these lines.
start() {
  printf '%s\n' "$@" >cluster.conf
  m pool start --launcher fork --cluster cluster.conf
}

soon() {
  local give_up=$((SECONDS + 60))
  until "$@"; do
    [ $SECONDS -lt $give_up ] || { echo "never true: $*" >&2; return 1; }
    sleep 0.02
  done
}

# same EXPECTED ACTUAL
same() { [ "$1" = "$2" ] || { printf 'expected: %s\n  actual: %s\n' "$1" "$2" >&2; return 1; }; }

# fails STATUS TEXT COMMAND... checks the command's status, and that it says the text.
fails() {
  local status=0 said
  said=$("${@:3}" 2>&1) || status=$?
  [[ $status = "$1" && $said = *"$2"* ]] || { echo "expected $1 and '$2', got $status and: $said" >&2; return 1; }
}

# json EXPRESSION prints a Python expression of `it`, the JSON on stdin.
json() { /usr/bin/python3 -ISc "import json, sys; it = json.load(sys.stdin); print($1)"; }
# job ID FIELD... prints the fields.
job() { m jobs --json "$1" | json "*(it['jobs'][0][name] for name in '${*:2}'.split())"; }
is() { [ -n "$(m jobs --json --state "$2" "$1" | sed -n '/"id"/p')" ]; }
pid_of() { m pool status --json | sed -E "s/.*\"$1\":([0-9]+).*/\1/"; }
gone() { [ ! -e "/proc/$1/exe" ]; }
is_stopped() { [ "$(cut -d' ' -f3 "/proc/$(cat "$1")/stat")" = T ]; }
runs() { ! is_stopped "$1"; }

# crash ROLE kills the controller or the keeper.
crash() {
  local pid
  pid=$(pid_of "$1")
  kill -9 "$pid"
  soon gone "$pid"
}

cp "${BASH_SOURCE[0]%/*}/gate.sh" gate
begun() { soon test -e "$1.pid"; }
starts_of() { wc -l <"$1.runs"; }
