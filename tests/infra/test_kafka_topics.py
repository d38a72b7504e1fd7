"""Reading a topic to its end."""

from confluent_kafka import Producer

from fedgauge.infra.kafka import topics
from support.deployment import settings_from


def test_a_log_that_ends_with_a_transactions_marker_is_read_whole_and_without_what_was_aborted(cluster_env):
    settings = settings_from(cluster_env())
    topics.create_topics(settings)
    topic, home = settings.topic("events"), topics.partition_of(b"mnist", 8)
    config = {"bootstrap.servers": settings.brokers, "transactional.id": settings.topic_prefix}
    site = Producer(config | topics.client_config(settings))
    site.init_transactions(60)
    commit, abort = site.commit_transaction, site.abort_transaction
    for value, end in ((b"first", commit), (b"aborted", abort), (b"last", commit), (b"aborted", abort)):
        site.begin_transaction()
        site.produce(topic, value, b"mnist", home)
        assert site.flush(60) == 0
        end(60)

    def read(first):
        return [(offset, value) for offset, value, _ in topics.read_records(settings, topic, b"mnist", first)]

    assert [read(first) for first in (0, 1, 5)] == [[(0, b"first"), (4, b"last")], [(4, b"last")], []]
