"""Running code in the environments that scripts/get-frameworks makes."""

import os
import subprocess
from pathlib import Path

import fedgauge
from support.environment import ROOT, program, unavailable
from support.tiers import full_tier_only


def python_with(framework):
    """The environment holds a copy of fedgauge, and a test of an older copy would prove nothing."""
    full_tier_only(f"the environment of {framework}")
    home = ROOT / ".tools" / framework
    if [sources(copy) for copy in home.glob("lib/*/site-packages/fedgauge")] != [sources(Path(fedgauge.__path__[0]))]:
        unavailable(f"The environment of {framework} is missing or out of date. Run: make test-all")
    return home / "bin" / "python"


def sources(package):
    """Each module's content. In a checkout, most are behind the links to the top-level folders."""
    paths = (Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)
    return {path.relative_to(package): path.read_bytes() for path in paths if path.suffix == ".py"}


def output_of(*command):
    # Without bytecode, each process that Flower starts for a message would compile it again.
    # And this pytest's options may not suit one that runs in another environment.
    dropped = ("PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes) as child:
        try:
            output, errors = child.communicate(timeout=2400)
        finally:
            child.terminate()  # and not kill, so that it ends the processes that it started
    assert child.returncode == 0, output + errors
    return output


def in_a_network_of_its_own(*command):
    """The command, in a new network namespace. Ray has code that asks clouds' metadata addresses."""
    unshare = [program("unshare", "install util-linux, on Linux"), "--map-root-user", "--net"]
    if (tried := subprocess.run([*unshare, "true"], capture_output=True, text=True)).returncode:
        unavailable(f"Ray runs only in a network namespace of its own, and this machine gives none: {tried.stderr}")
    return [*unshare, *command]


def sites(report):
    return {site["name"] or site["node"]: site for site in report["sites"] if site["role"] != "server"}


def failures(memory, federation):
    """The (round, node) of every dropout."""
    parts = memory.round_parts(federation, "site", 1, 100)
    return {(part.round, part.site.node) for part in parts if part.sums.get("failed")}


def update_flags(memory, federation):
    """Each checked site's flags in each of its rounds, by its shown name or else its hash."""
    names = {site["node"]: name for name, site in sites(memory.report(federation)).items()}
    found = {}
    for work in memory.site_rounds(federation, 1, 100):
        if work.remarks and work.remarks.update_flags is not None:
            found.setdefault(names[work.node], []).append(work.remarks.update_flags)
    return found


def sites_with_unusual_updates(report):
    return {site for one in report["incidents"] if one["name"] == "unusual_updates" for site in one["sites"]}
