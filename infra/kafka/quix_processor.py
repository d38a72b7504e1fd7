"""Running the stream processor on Quix Streams."""

import gc
import threading
import uuid
from contextlib import ExitStack, closing, suppress
from typing import Any
from urllib.parse import quote

from confluent_kafka import KafkaException
from quixstreams.exceptions import QuixException
from quixstreams.models.topics.exceptions import TopicConfigurationMismatch
from quixstreams.state.rocksdb import RocksDBOptions

from fedgauge.errors import UnavailableError
from fedgauge.files import private_folder
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import rewrites
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.counting import Counting, repartitioned
from fedgauge.infra.kafka.outputs import Outputs
from fedgauge.infra.kafka.quix_application import BulkApplication
from fedgauge.infra.kafka.transactions import TRANSACTION_SECONDS
from fedgauge.settings import Settings

_MB = 1024 * 1024


def _first_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def run_processor(
    settings: Settings, series: InfluxSeries, uncommitted: rewrites.UncommittedRows, stop: threading.Event
) -> None:
    """Process until `stop` is set. Any failure ends the application, and the next starts from what was committed."""
    gc.collect()  # the last application's clients hold their threads until then
    done = threading.Event()
    try:
        with ExitStack() as opened:
            outputs = opened.enter_context(closing(Outputs(settings, series, uncommitted)))
            reader = opened.enter_context(closing(kafka_topics.PartitionReader(settings)))
            identity = kafka_topics.events_identity(settings)
            handler = opened.enter_context(closing(Counting(settings, outputs)))
            options = _options(settings, identity)
            app = BulkApplication(settings.topic("events"), identity[1], reader.read, handler, **options)

            def watch() -> None:
                while not done.wait(0.1):
                    if stop.is_set():
                        app.stop()

            threading.Thread(target=watch, daemon=True).start()
            app.run(collect=False)
    except TopicConfigurationMismatch as error:
        raise repartitioned(settings) from error
    # Quix raises a plain RuntimeError when it loses the broker during a recovery.
    except (QuixException, KafkaException, RuntimeError) as error:
        raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {error}") from error
    # When a rebalance fails, confluent-kafka runs its other callbacks with the exception pending, and each wraps it.
    except SystemError as error:
        raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {_first_cause(error)}") from error
    finally:
        done.set()
        uncommitted.failed()
        with suppress(UnavailableError):
            uncommitted.request_rewrites(now=stop.is_set())


def _options(settings: Settings, identity: tuple[str, str]) -> dict[str, Any]:
    # Local state is a cache of one changelog. With a topic made anew, it would make new batches look like repeats.
    ids = (quote(id, safe="") for id in identity)
    return {
        "broker_address": settings.brokers,
        "consumer_group": f"{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}",
        "auto_offset_reset": "earliest",
        # If events have been deleted unread, Quix would start from no state, and write smaller totals over true ones.
        "auto_recover_from_source_offset_out_of_range": False,
        "state_dir": private_folder(settings.data_dir.joinpath("state", *ids)),
        # By default these fill 1 GB, and 200 MB for each partition, as the rounds go by.
        "rocksdb_options": RocksDBOptions(block_cache_size=16 * _MB, write_buffer_size=8 * _MB),
        "loglevel": None,
        "consumer_extra_config": {
            "session.timeout.ms": 10_000,  # a killed instance holds its partitions for so long
            "queued.max.messages.kbytes": 16 * 1024,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
            **kafka_topics.client_config(settings),
        },
        "producer_extra_config": {
            # Quix's own is a bare UUID, for which a broker with access rules would have to allow every id.
            "transactional.id": f"{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}.{uuid.uuid4()}",
            "transaction.timeout.ms": TRANSACTION_SECONDS * 1000,
            "compression.type": "lz4",
            **kafka_topics.client_config(settings),
        },
    }
