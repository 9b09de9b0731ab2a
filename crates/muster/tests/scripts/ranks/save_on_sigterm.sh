#!/bin/sh
trap 'sleep 2.5; echo saved; exit' TERM
while :; do sleep 0.05; done 2>/dev/null
