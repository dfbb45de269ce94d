"""Books with a known truth, planted faults and servers, which the tests and the benchmarks share."""
