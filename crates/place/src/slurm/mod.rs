//! Task layout and binding as srun does them.
