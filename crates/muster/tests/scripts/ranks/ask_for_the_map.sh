#!/bin/bash
[ "$PMI_RANK" = 0 ] || exit 0
echo cmd=get_maxes >&"$PMI_FD"
echo cmd=get key=PMI_process_mapping >&"$PMI_FD"
head -2 <&"$PMI_FD"
