"""ct-toolkit's interface, on Keelwatch. docs/ct-toolkit.md maps one to the other."""
