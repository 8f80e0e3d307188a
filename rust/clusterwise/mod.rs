//! Linear models fitted cluster by cluster.
