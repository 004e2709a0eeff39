"""A head that turns any detector's boxes into instance masks."""
