//! Bregman k-means.
