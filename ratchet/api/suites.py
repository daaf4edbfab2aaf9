"""What `ratchet cases check` and `list` read. Neither needs the store or the analyzer."""

from pathlib import Path

from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.evalsets.inventory import Inventory, inventory
from ratchet.evalsets.suite import Suite, load_suite, open_suite


def read_suite(target: str | None) -> Suite:
    """By its name, or any case file. A file that a suite names is read with that suite's settings."""
    is_file = target is not None and (Path(target).is_file() or "." in target)
    project = Project.load(required=not is_file)
    suites = project.config.suites
    if target is None or target in suites or not is_file:
        return load_suite(project, target)
    named = (name for name in suites if Path(suites[name].cases).resolve() == Path(target).resolve())
    name = next(named, target)
    return open_suite(project, name, suites.get(name) or SuiteConfig(cases=target))


def check_cases(target: str | None) -> Inventory:
    return inventory(read_suite(target))
