"""What depends on the machine: limits, threads, ranks, precision and atomic files."""
