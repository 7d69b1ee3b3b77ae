"""What scripts/check-device runs. It needs only Python's standard library, as the bundle has no other."""
