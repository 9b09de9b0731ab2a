# shellcheck shell=bash
# For scripts that act on a job while it runs.

# while_running RANKS SCRIPT COMMAND... starts the command as $front, with that many ranks of the script, and waits until
# each has called `ready`. $rank and $shepherd are then the first rank's process ids.
# shellcheck disable=SC2034 # the caller reads them
while_running() {
  "${@:3}" -n "$1" sh -c 'ready() { echo $$ $PPID > .$$; mv .$$ up.$MUSTER_RANK; };'"$2" &
  front=$!
  until [ "$(compgen -G 'up.*' | wc -l)" = "$1" ]; do sleep 0.01; done
  read -r rank shepherd < up.0
}
