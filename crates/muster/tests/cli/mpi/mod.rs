//! `muster mpirun`, `muster mpiexec` and placement.
