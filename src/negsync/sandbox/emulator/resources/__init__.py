"""The emulator's handlers, one module for each kind of resource."""
