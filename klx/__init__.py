"""Type an exploration function, get its regret: KL-UCB bandits in JAX."""

import lazy_loader

__version__ = "0.3.1"

# The names in `__init__.pyi` load on first use, so that `klx --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
