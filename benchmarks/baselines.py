"""What the processor is compared with. Each runs as `baselines.py NAME`, on the topic that the settings name."""

import sys

from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.model.events import Batch, parse_batch
from fedgauge.settings import Settings, load_settings


def plain(settings: Settings) -> None:
    """Run a plain Quix Streams app that keeps two running totals per site. It prices, checks and stores nothing.

    It validates with the processor's own `parse_batch`, so a faster validator gives neither an advantage.
    """
    from quixstreams import Application, State

    def count(batch: Batch, state: State) -> None:
        for event in batch.events:
            events, kwh = state.get(batch.node, (0, 0.0))
            state.set(batch.node, (events + 1, kwh + event.kwh if event.type == "energy" else kwh))

    app = Application(
        broker_address=settings.brokers,
        consumer_group=f"{settings.topic_prefix}.plain",
        auto_offset_reset="earliest",
        consumer_extra_config=kafka_topics.client_config(settings),
        producer_extra_config=kafka_topics.client_config(settings),
    )
    events = app.dataframe(app.topic(settings.topic("events"), value_deserializer="bytes"))
    events.apply(parse_batch).update(count, stateful=True)
    app.run(collect=False)


def floor(settings: Settings) -> None:
    """Consume and validate the records, which is the least that any processor must do."""
    with kafka_topics.consumer(settings, "floor") as client:
        client.assign(kafka_topics.partitions(client, settings.topic("events")))
        while True:
            if messages := client.consume(1000, 0.1):
                for message in messages:
                    parse_batch(message.value())
                client.commit()


if __name__ == "__main__":
    {"plain": plain, "floor": floor}[sys.argv[1]](load_settings())
