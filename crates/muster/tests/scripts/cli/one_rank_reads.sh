#!/bin/bash
seq 900000 | $MUSTER run -n2 --stdin all "${0%/*}/../ranks/only_the_first_reads.sh"
