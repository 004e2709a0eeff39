"""Error analysis: each image's mistakes, what each kind costs, and likely errors in the labels."""
