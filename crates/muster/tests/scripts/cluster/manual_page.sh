#!/bin/bash
# manual_page COUNT: runs the examples command.0, command.1 and so on in one shell.
. "${0%/*}/../lib/cluster.sh"

set +e
PATH=$PWD/path:$PATH
for ((example = 0; example < $1; example++)); do
  typed=$(<command.$example)
  if [[ $typed = 'cat '* && ! -e ${typed#cat } ]]; then cp shown.$example "${typed#cat }"; fi
  eval "$typed" > printed.$example 2>&1
  echo $? > status.$example
  # A job in the background is looked at once it is under way.
  if [[ $typed = *'> log &' ]]; then await test -s log; sleep 1; fi
done
wait
