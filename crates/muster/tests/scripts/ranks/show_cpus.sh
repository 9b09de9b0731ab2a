#!/bin/sh
grep Cpus_allowed_list /proc/self/status | cut -f2
