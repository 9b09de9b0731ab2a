#!/bin/bash
seq 3 | while read -r n; do $MUSTER run -n2 true; echo "$n"; done
