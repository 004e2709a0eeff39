"""The process, its devices, and the other hosts."""
