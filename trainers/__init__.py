"""The one trainer. It knows no task: those live in `trainers.tasks`."""
