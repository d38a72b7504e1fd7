"""An InfluxDB database that many federations share, where one's refused rows must not hold up another's."""

from collections.abc import Iterable

from influxdb_client.client.write.point import Point

from fedgauge.infra.influx.connection import BYTES_PER_WRITE, Connection, RefusedError
from fedgauge.infra.influx.refusals import Refusals
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings


class Influx(Connection):
    """A connection that sets aside what the server refuses."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.refusals = Refusals(self)

    def write(self, points: Iterable[Point | bytes]) -> None:
        """Store all the points that the server will take. One that is given as bytes is a line of line protocol.

        Raises UnavailableError if the server is away, or refuses the login.
        """
        encoded = (point if isinstance(point, bytes) else point.to_line_protocol().encode() for point in points)
        for lines in in_pieces(filter(None, encoded), len, BYTES_PER_WRITE):
            try:
                self.store(lines)
            except RefusedError as error:
                self.refusals.set_aside(lines, error)
