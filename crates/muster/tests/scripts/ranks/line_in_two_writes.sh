#!/bin/sh
printf a
sleep 0.3
echo b
printf c >&2
