"""A running pipeline, made of the real commands."""

from contextlib import ExitStack, closing, contextmanager
from itertools import count
from urllib.parse import quote

from fedgauge.infra.kafka.topics import partition_of
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.model.events import parse_batch
from fedgauge.settings import load_settings
from fedgauge.transports.kafka import EVENT_PARTITIONS
from fedgauge.transports.transport import Record
from support.batches import payload
from support.environment import eventually, http, service


def settings_from(env):
    return load_settings(**{name.removeprefix("FEDGAUGE_").lower(): value for name, value in env.items()})


def name_in_partition(partition, prefix):
    """A federation's name whose records go to that partition of the events topic."""
    names = (f"{prefix}{number}" for number in count())
    return next(name for name in names if partition_of(name.encode(), EVENT_PARTITIONS) == partition)


class Deployment:
    def __init__(self, env, pipeline, url=None):
        self.env, self.pipeline, self.series, self.url = env, pipeline, pipeline.series, url

    def send(self, batches):
        payloads = map(payload, batches)
        self.pipeline.log.send([Record(parse_batch(one).federation, one) for one in payloads])

    def settle(self):
        eventually(lambda: self.pipeline.settled(scores=True), 120)

    def feed(self, batches):
        self.send(batches)
        self.settle()

    def get(self, federation, what):
        status, document = http(f"{self.url}/v1/federations/{quote(federation, safe='')}/{what}")
        assert status == 200, document
        return document


@contextmanager
def stores(env):
    """The stores alone, for tests that start the services themselves."""
    with closing(open_pipeline(settings_from(env))) as pipeline:
        pipeline.prepare()
        yield Deployment(env, pipeline)


@contextmanager
def deployed(env, folder):
    env = env | {"FEDGAUGE_DATA_DIR": str(folder / "data")}
    with stores(env) as deployment, ExitStack() as running:
        running.enter_context(service("process", env=env, log=folder / "process.log"))
        deployment.url = running.enter_context(service("serve", "--port", 0, env=env, log=folder / "serve.log")).url
        yield deployment
