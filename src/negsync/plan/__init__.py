"""The planner: frozen values in, a frozen `Plan` out. It does no I/O, takes no lock and reads no clock."""
