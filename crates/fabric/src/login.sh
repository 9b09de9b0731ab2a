#!/bin/sh
# Becomes an agent of the given build, asking for the binary if this host lacks it. login.rs sets the arguments.
muster_path=$1 muster_owner=$2 muster_cache=$3 muster_build=$4 muster_arch=$5 muster_size=$6 muster_request=$7

try() {
  "$1" agent "$muster_build"
  s=$?
  if [ $s = 0 ] || [ $s -gt 128 ]; then exit $s; fi
}
fail() {
  echo "$1; the setting 'cache' chooses another place" >&2
  exit 1
}
# shellcheck disable=SC3067 # every sh that muster meets has -O
is_mine() { [ -O "$1" ]; }

# The binary's own path is tried only if the same user owns it here.
m=$muster_path
[ -x "$m" ] && { is_mine "$m" || [ "$(stat -Lc %u "$m")" = "$muster_owner" ]; } && try "$m"
d=$muster_cache/muster-$(id -u)
m=$d/muster-$muster_build
{ (umask 077 && mkdir -p "$d") && [ ! -L "$d" ] && is_mine "$d"; } || fail "$d is not a folder of this user's"
[ -x "$m" ] && try "$m"
if [ "$(uname -m)" != "$muster_arch" ]; then
  echo "this muster is for $muster_arch, and the host is $(uname -m)" >&2
  exit 1
fi

echo "$muster_request"
if ! { t=$(mktemp "$m.XXXXXX") && head -c "$muster_size" >"$t" && [ "$(wc -c <"$t")" -eq "$muster_size" ] &&
  chmod 700 "$t" && mv -f "$t" "$m"; }; then
  rm -f "$t"
  fail "cannot store muster in $d"
fi
[ -x "$m" ] || fail "$d is on a disk that is mounted noexec"
exec "$m" agent "$muster_build"
