"""How to obtain, configure and start Kafka and InfluxDB."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template

from platformdirs import user_cache_path

from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.settings import Settings

_HERE = Path(__file__).parent
_OLDEST_JAVA = 17
_MAVEN_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

Announce = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Launch:
    """What a server needs to know to start. `service_port` is where `fedgauge serve` or `up` will listen."""

    folder: Path
    port: int
    second_port: int
    settings: Settings
    service_port: int
    progress: Announce

    def write_template(self, name: str, **values: object) -> None:
        """Write the configuration file of that name into the server's folder, with the ports and `values` filled in."""
        template = Template((_HERE / name).read_text())
        (self.folder / name).write_text(template.substitute(values, port=self.port, second_port=self.second_port))


@dataclass(frozen=True, slots=True)
class Server:
    """One kind of local server, and how to start it.

    `check` raises SettingsError if a program is missing. `command` prepares the server's folder, and returns its
    command line, which names the file `config`.
    """

    name: str
    scheme: str
    default_port: int
    config: str
    check: Callable[[], object]
    command: Callable[[Launch], list[str]]

    def is_installed(self) -> bool:
        """Whether the programs that it needs are on this machine."""
        try:
            self.check()
        except SettingsError:
            return False
        return True


def program(name: str, package: str) -> str:
    """The path of a program. Raises SettingsError, naming the Debian package, if it is not on PATH."""
    if (path := shutil.which(name)) is None:
        raise SettingsError(f"`{name}` is not on PATH. On Debian or Ubuntu: sudo apt-get install {package}")
    return path


def _output(command: list[str], failure: str, folder: Path | None = None) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise UnavailableError(f"{failure}:\n{(result.stdout + result.stderr).strip()[-1500:]}")
    return result.stdout + result.stderr


def _jars_folder() -> Path:
    digest = hashlib.sha256((_HERE / "pom.xml").read_bytes()).hexdigest()[:12]
    return user_cache_path("fedgauge", appauthor=False) / f"kafka-{digest}"


def _java() -> str:
    java = program("java", "default-jre-headless")
    version = re.search(r'version "(\d+)', _output([java, "-version"], "Java does not start"))
    if version and int(version[1]) < _OLDEST_JAVA:
        raise SettingsError(f"Kafka needs Java {_OLDEST_JAVA} or later, and {java} is older.")
    if not _jars_folder().is_dir():
        program("mvn", "maven")
    return java


def _kafka_jars(progress: Announce) -> Path:
    jars = _jars_folder()
    if not jars.is_dir():
        progress(f"Fetching Apache Kafka through Maven into {jars}. This happens once.")
        jars.parent.mkdir(parents=True, exist_ok=True)
        # Renamed when complete, so that an interrupted download is never taken for a whole one.
        with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
            shutil.copy(_HERE / "pom.xml", scratch)
            options = ["--quiet", "--batch-mode", "--strict-checksums", "-DincludeScope=runtime"]
            command = [program("mvn", "maven"), *options, "-DoutputDirectory=jars", _MAVEN_GOAL]
            _output(command, "Maven could not fetch Kafka", Path(scratch))
            if not jars.is_dir():
                (Path(scratch) / "jars").rename(jars)
    return jars


def _kafka(launch: Launch) -> list[str]:
    launch.write_template("kafka.properties")
    return kafka_command(launch, uuid.uuid4())


def kafka_command(launch: Launch, cluster: uuid.UUID) -> list[str]:
    """The command line of the node that the folder's kafka.properties describes. A new node joins `cluster`."""
    folder = launch.folder
    (folder / "tmp").mkdir(exist_ok=True)
    java = [
        _java(),
        "-Xmx512m",
        "-XX:-UsePerfData",
        "-Djava.io.tmpdir=tmp",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        f"{_kafka_jars(launch.progress)}{os.sep}*",
    ]
    if not kafka_cluster_ids(folder):
        cluster_id = base64.urlsafe_b64encode(cluster.bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", "--config=kafka.properties"]
        _output([*java, "kafka.tools.StorageTool", *arguments], "Kafka could not format its storage", folder)
    return [*java, "kafka.Kafka", "kafka.properties"]


def kafka_cluster_ids(folder: Path) -> list[str]:
    """The id of the cluster in this folder, once it has been formatted."""
    meta = folder / "data" / "meta.properties"
    return re.findall(r"^cluster\.id=([\w-]+)$", meta.read_text(), re.MULTILINE) if meta.exists() else []


def _influxd() -> str:
    influxd = program("influxd", "influxdb")
    version = _output([influxd, "version"], "InfluxDB does not start")
    if not re.search(r"InfluxDB v?1\.", version):
        raise SettingsError(
            f"The local stack runs InfluxDB 1, and {influxd} is {version.strip()}. "
            "Start that server yourself and set FEDGAUGE_INFLUX_URL, or use infra/compose.yaml."
        )
    return influxd


def _influxdb(launch: Launch) -> list[str]:
    launch.write_template("influxdb.conf")
    return [_influxd(), "run", "-config", "influxdb.conf"]


# Not the usual ports, which a system-wide Kafka or InfluxDB may hold.
KAFKA = Server("kafka", "kafka", 19092, "kafka.properties", _java, _kafka)
INFLUXDB = Server("influxdb", "http", 18086, "influxdb.conf", _influxd, _influxdb)
STORES = (KAFKA, INFLUXDB)
