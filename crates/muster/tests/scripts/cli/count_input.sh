#!/bin/bash
seq 200000 | $MUSTER run -n3 -l --stdin "$1" wc -l
