"""Ways to deliver batches. Each is imported only when it is the one configured."""

from fedgauge.settings import Settings
from fedgauge.transports.transport import Transport


def open_transport(settings: Settings, *, waits: bool = True) -> Transport:
    """The transport to the configured destination. It makes no connection yet.

    One that `waits` sits out a limit on its rate. Any other raises TooFastError, for its caller to try again later.
    """
    if settings.destination == "kafka":
        from fedgauge.transports.kafka import KafkaTransport

        return KafkaTransport(settings, "events")
    if settings.destination == "http":
        from fedgauge.transports.http import HttpTransport, Service

        return HttpTransport(Service(settings), waits=waits)
    from fedgauge.transports.folder import FolderLog

    return FolderLog(settings.data_dir)
