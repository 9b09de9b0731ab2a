#!/bin/sh
[ "$MUSTER_RANK" = 0 ] || exit 0
echo $$ > pid
printf 'name? '
read -r name
echo "hello, $name"
