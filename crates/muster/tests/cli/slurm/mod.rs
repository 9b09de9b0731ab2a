//! `muster srun` and `muster simulate`.
