#!/bin/bash
$MUSTER run -n2 yes | head -1; exit "${PIPESTATUS[0]}"
