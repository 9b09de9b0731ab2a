//! One running job.
