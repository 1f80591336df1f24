"""One function per operation, which picks the best implementation for the device."""
