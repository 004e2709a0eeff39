"""What makes a run hard to lose: its folder, its checkpoints and its way of stopping."""
