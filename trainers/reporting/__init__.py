"""What a run shows: on the terminal, in `metrics.jsonl`, in pictures and in TensorBoard."""
