"""Checks that what each release offered still works, and that what it stored still opens."""
