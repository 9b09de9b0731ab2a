#!/bin/bash
MUSTER_MPI=openmpi $MUSTER config | tr -s ' ' | sed "s|$HOME|~|"
