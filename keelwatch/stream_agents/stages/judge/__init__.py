"""The judge stage (L2), which asks a language model whether an agent kept its kernel."""
