"""Long operations that read nodes, compute in any thread, and write nodes."""
