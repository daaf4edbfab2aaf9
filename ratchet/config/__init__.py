"""ratchet.yaml and the project folder around it."""

from ratchet.config.project import Config, Project

__all__ = ["Config", "Project"]
