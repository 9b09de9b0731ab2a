#!/bin/sh
[ "$MUSTER_RANK" = 0 ] && exit 3
until grep -q 'go on' said; do sleep 0.01; done
echo finished
