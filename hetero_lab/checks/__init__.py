"""Each layer judged by the evidence to its left. One module per layer."""
