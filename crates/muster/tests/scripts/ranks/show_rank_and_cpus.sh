#!/bin/sh
echo "$MUSTER_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)"
