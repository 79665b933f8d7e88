"""Exact ground states, which variational results are judged against."""
