#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

OMPI_MCA_btl=^ofi $MUSTER run --host h1,h2,h3,h4 -n 4 ./tour ring
