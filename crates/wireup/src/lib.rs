//! PMI-1, PMI-2 and PMIx.
