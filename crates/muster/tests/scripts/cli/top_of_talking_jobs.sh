#!/bin/bash
# Inside `pool start`: three jobs for `top`, of which the second writes more once the file `go` is there.
$MUSTER submit -J small sleep 999
$MUSTER submit -J large -c 3 sh -c 'printf "begins \033[2J\n"; until [ -e go ]; do sleep 0.02; done; seq 100; sleep 999'
$MUSTER submit -J held --hold true
$MUSTER top
$MUSTER cancel --all
