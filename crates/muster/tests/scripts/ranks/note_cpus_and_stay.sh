#!/bin/sh
# Writes its CPUs to the named file, and ends once the file `leave` is there.
grep Cpus_allowed_list /proc/self/status | cut -f2 > "$1.new"
mv "$1.new" "$1"
until [ -e leave ]; do sleep 0.05; done
