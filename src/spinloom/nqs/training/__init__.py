"""A driver that moves any family of wave functions: a solver, a step controller and a stopping rule."""
