#!/bin/bash
# ctest COMPILER
set -e
$MUSTER link bin
PATH=$PWD/bin:$PATH cmake -B build -DMPI_C_COMPILER="$(command -v "$1")" -DMPIEXEC_PREFLAGS=--oversubscribe
cmake --build build
ctest -V --test-dir build
