"""The same networks in other frameworks. Each runs in an environment without Foveal."""
