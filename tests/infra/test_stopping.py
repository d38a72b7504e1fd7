from support.environment import python

HANGS_AS_IT_STOPS = """
import os, signal, threading
from types import SimpleNamespace
from fedgauge.infra import services

def run(stop):
    os.kill(os.getpid(), signal.SIGTERM)
    stop.wait()
    threading.Event().wait()

services._STOP_SECONDS = 0.1
services.run_processor(SimpleNamespace(run_processor=run, run_scorer=None), None)
"""


def test_a_service_that_hangs_after_a_signal_ends_itself_and_says_so():
    assert "has not stopped within 0.1 s" in python(HANGS_AS_IT_STOPS, expect=1).stderr


HANGS_IN_KAFKA = """
import os, signal, threading
from types import SimpleNamespace
from confluent_kafka import Producer
from fedgauge.infra import services

def run(stop):
    producer = Producer({"transactional.id": "of a client with no broker", "log_level": 0})
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    producer.init_transactions(3600)

services._STOP_SECONDS = 0.1
services.run_processor(SimpleNamespace(run_processor=run, run_scorer=None), None)
"""


def test_a_signal_ends_a_service_whose_main_thread_is_held_in_a_call_of_the_kafka_client():
    assert "has not stopped within 0.1 s" in python(HANGS_IN_KAFKA, expect=1).stderr
