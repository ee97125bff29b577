"""Values on a block of rows that carry their derivative in the parameters, in structured form."""

from catglm.core.expansion.arithmetic import Expansion

__all__ = ["Expansion"]
