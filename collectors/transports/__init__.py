"""Ways to deliver batches. Each is imported only when it is the one configured."""

from fedgauge.collectors.transports.transport import Transport
from fedgauge.settings import Settings


def open_transport(settings: Settings) -> Transport:
    """Makes no connection."""
    if settings.destination == "kafka":
        from fedgauge.collectors.transports.kafka import KafkaTransport

        return KafkaTransport(settings, "events")
    if settings.destination == "http":
        from fedgauge.collectors.transports.http import HttpTransport, Service

        return HttpTransport(Service(settings))
    from fedgauge.collectors.transports.folder import FolderLog

    return FolderLog(settings.data_dir)
