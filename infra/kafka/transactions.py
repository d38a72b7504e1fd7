"""Committing a Kafka transaction together with the consumer's offsets, within a time limit."""

import threading
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import TopicPartition
from quixstreams.internal_producer import InternalProducer

from fedgauge.errors import UnavailableError

# After so long the broker aborts an open transaction, which until then holds up a killed processor's successor.
TRANSACTION_SECONDS = 20
_COMMIT_SECONDS = TRANSACTION_SECONDS + 2
_UNANSWERED = "Kafka has not answered the processor's commit, as happens when a broker has died."


def commit_transaction(producer: InternalProducer, offsets: list[TopicPartition], group: Any) -> None:
    """Commit the producer's transaction with the offsets of a consumer group, and begin the next one.

    If the broker that coordinates the group has died, librdkafka can wait for it for good, whatever its timeout:
    https://github.com/confluentinc/librdkafka/issues/5456 and 5511. So the call has a thread of its own, which is
    left behind with its producer if it does not return.

    Raises:
        UnavailableError: If Kafka has not answered. The transaction may have been committed or not, and the
            producer is of no more use.
    """
    outcome: Future[None] = Future()

    def commit() -> None:
        try:
            producer.commit_transaction(offsets, group, _COMMIT_SECONDS)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # Not an executor's thread, which Python would wait for at exit.
    threading.Thread(target=commit, name="commit", daemon=True).start()
    if not wait([outcome], _COMMIT_SECONDS + 1).done:
        producer._active_transaction = False  # or Quix asks for an abort, which is refused while the call lasts
        raise UnavailableError(_UNANSWERED)
    outcome.result()
    producer.begin_transaction()  # type: ignore[no-untyped-call]
