"""How each engine runs a job. A peer's module has `run`, and is imported only by its worker."""
