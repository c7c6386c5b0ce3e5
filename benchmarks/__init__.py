"""Speed against the best alternative, as ratios in one run: `python -m benchmarks`."""
