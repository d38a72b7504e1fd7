"""A commit that never returns. The trial of three brokers has it happen to the real client."""

import threading
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka import transactions


def test_a_commit_that_hangs_is_given_up_and_no_transaction_follows_it(monkeypatch):
    monkeypatch.setattr(transactions, "_COMMIT_SECONDS", 0)
    released = threading.Event()
    producer = Mock(commit_transaction=lambda *_: released.wait())
    with pytest.raises(UnavailableError, match="has not answered"):
        transactions.commit_transaction(producer, [], None)
    released.set()
    producer.begin_transaction.assert_not_called()


def test_a_refused_commit_raises_what_kafka_said():
    producer = Mock(commit_transaction=Mock(side_effect=KafkaException(KafkaError(KafkaError._FENCED))))
    with pytest.raises(KafkaException, match="_FENCED"):
        transactions.commit_transaction(producer, [], None)
    producer.begin_transaction.assert_not_called()
