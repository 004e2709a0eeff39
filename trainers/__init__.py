"""The one trainer. Only `problems` and `methods` know what is being learnt."""
