//! Which nodes, cores, memory and devices a job gets, and when. Time is an argument.
