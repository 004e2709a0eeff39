"""From a config file and overrides to the checked, complete settings of a run."""
