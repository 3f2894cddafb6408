"""The search for a closed form. It builds on `generators` and on `certify`, and neither of them imports it."""
