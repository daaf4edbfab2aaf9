"""The agent loop, model clients and tools."""
