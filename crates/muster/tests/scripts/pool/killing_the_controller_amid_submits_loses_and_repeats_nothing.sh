#!/bin/bash
. "${0%/*}/../lib/pool.sh"

/usr/bin/python3 "${0%/*}/../../../../../tests/bed/crash-pool" 8
