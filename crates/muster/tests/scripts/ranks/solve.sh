#!/bin/sh
[ "$1.$MUSTER_JOB_ATTEMPT" != case77.1 ] || ! echo "$1 does not converge"
