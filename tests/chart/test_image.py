"""Bulkhead with only the packages that the Dockerfile installs. `make e2e-kubelet` builds and runs the image itself."""

import pkgutil
import re
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bulkhead import __version__, controller
from hack.release import PROJECT, ROOT

LISTED = re.search(r"constraints.txt \\\n(.*)", (ROOT / "Dockerfile").read_text())[1].split()


def with_dependencies(packages):
    found = set(map(canonicalize_name, packages))
    for package in packages:
        needed = map(Requirement, metadata.requires(package) or ())
        found |= with_dependencies([need.name for need in needed if not need.marker or need.marker.evaluate()])
    return found


@pytest.fixture(scope="module")
def in_the_image():
    installed = with_dependencies(LISTED) | {PROJECT["name"]}
    providers = metadata.packages_distributions()
    absent = [module for module in providers if not installed.intersection(map(canonicalize_name, providers[module]))]

    def run(*args, code="from bulkhead.cli.main import main; main()"):
        program = f"import sys; sys.modules.update(dict.fromkeys({absent})); {code}"
        return subprocess.run([sys.executable, "-c", program, *args], capture_output=True, text=True)

    return run


def test_it_installs_only_dependencies_of_the_package():
    assert set(LISTED) < {Requirement(line).name for line in PROJECT["dependencies"]}


def test_the_operator_has_all_that_it_imports(in_the_image):
    modules = [module.name for module in pkgutil.walk_packages(controller.__path__, "bulkhead.controller.")]
    result = in_the_image(code=f"import bulkhead.cli.run, {', '.join(modules)}")
    assert result.returncode == 0, result.stderr


def test_the_help_lists_what_can_run_and_another_command_says_what_to_install(in_the_image):
    assert in_the_image("--version").stdout == f"{__version__}\n"
    listed = set(re.findall(r"^\W+(\w+)  ", in_the_image("--help").stdout, re.MULTILINE))
    assert listed & {"run", "status", "plan", "doctor", "sandbox"} == {"run", "status", "plan", "doctor"}
    result = in_the_image("size", "burst", "-f", str(ROOT / "examples/sizing/jobs.csv"))
    assert result.returncode == 1
    assert re.fullmatch(r"error: this command needs the Python module \w+, .*`pip install \.`.*\n", result.stderr)
