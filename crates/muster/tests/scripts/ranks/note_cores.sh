#!/bin/bash
# Runs its argument, and notes the cores that it may really use, and when it had them.
began=$EPOCHREALTIME
"$1" || exit
while read -r name cpus; do [ "$name" != Cpus_allowed_list: ] || break; done < /proc/$$/status
echo "$MUSTER_JOB_ID $HOSTNAME $cpus $began $EPOCHREALTIME" >> held."$HOSTNAME"
