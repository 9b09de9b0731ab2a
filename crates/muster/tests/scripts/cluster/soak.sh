#!/bin/bash
# soak BED

"$1" 150
