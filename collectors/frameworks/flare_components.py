"""The two components of the NVIDIA FLARE adapter. Importing this module needs FLARE."""

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fedgauge.collectors.arguments import positive
from fedgauge.collectors.frameworks.conventions import amount_of_training, named, site_results
from fedgauge.collectors.frameworks.coordinator import Coordinator, Task
from fedgauge.collectors.frameworks.flare_data import exchanged, payload_bytes
from fedgauge.collectors.frameworks.flare_rule import averages
from fedgauge.collectors.frameworks.site import FrameworkSite, Sites
from fedgauge.collectors.frameworks.versions import require
from fedgauge.collectors.meters.processes import leave_out_children
from fedgauge.collectors.models import made_by
from fedgauge.collectors.notices import contained, warn_once
from fedgauge.collectors.relay.formats import KEY, Note, unpack

require("nvflare")

from nvflare.apis.dxo import DataKind, MetaKey, from_shareable  # noqa: E402
from nvflare.apis.event_type import EventType  # noqa: E402
from nvflare.apis.fl_constant import FLContextKey, ReturnCode  # noqa: E402
from nvflare.app_common.app_constant import AppConstants  # noqa: E402
from nvflare.app_common.app_event_type import AppEventType  # noqa: E402

if TYPE_CHECKING:
    FLComponent = object
else:
    from nvflare.apis.fl_component import FLComponent

# FLARE copies a task's cookies into its reply, even one that reports an error, and no filter rewrites them.
_NOTE, _PARCEL = f"{KEY}.note", f"{KEY}.parcel"
# The attributes in which FLARE's controllers keep the name of their training task.
_TRAIN_TASK_NAMES = ("task_name", "train_task_name")
# How FLARE marks a result under homomorphic encryption. Its own constant is in a module that needs TenSEAL.
_HOMOMORPHIC = "CKKS"


class FlareClient(FLComponent):
    """Measures each task of a site. `flare_job` adds it; in a job's own files its path is fedgauge.FlareClient."""

    # FLARE writes this into a job's configuration, which must outlive our layout.
    __module__ = "fedgauge"

    def __init__(self, relay: bool = True) -> None:
        super().__init__()
        self.relay = relay
        self._sites = Sites(relay=relay)
        self._measuring = ExitStack()
        self._task: tuple[FrameworkSite, Note, dict[str, Any]] | None = None

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        """FLARE's callback: measure a task, and attach the site's events to its result. It never raises."""
        with contained("FLARE client"):
            if event_type == EventType.BEFORE_TASK_EXECUTION:
                self._begin(fl_ctx.get_prop(FLContextKey.TASK_DATA))
            elif event_type == EventType.AFTER_TASK_RESULT_FILTER and self._task:
                self._measuring.close()
                site, note, _ = self._task
                with site.contained("reading the reply", note):
                    self._read(site, note, fl_ctx.get_prop(FLContextKey.TASK_RESULT))
            elif event_type == EventType.BEFORE_SEND_TASK_RESULT and self._task:
                (site, _, cookies), self._task = self._task, None
                self._measuring.close()
                if parcel := site.parcel():
                    cookies[_PARCEL] = parcel
            elif event_type == EventType.END_RUN:
                self._measuring.close()

    def _begin(self, data: Any) -> None:
        self._measuring.close()
        self._task, cookies = None, data.get_cookie_jar() or {}
        if _NOTE not in cookies:
            warn_once("note", "this task is not measured: it is not from a server with a fedgauge.FlareServer.")
            return
        note = unpack(Note, cookies.pop(_NOTE))
        site = self._sites.of(note)
        self._measuring.enter_context(site.task(note, with_start_up=False))
        self._task = (site, note, cookies)

    def _read(self, site: FrameworkSite, note: Note, result: Any) -> None:
        kind, data, meta = exchanged(result)
        # By FLARE's convention, the metrics that come with an update are the global model's on the site's test data.
        metrics = data if kind == DataKind.METRICS else meta.get(MetaKey.INITIAL_METRICS) or {}
        work = named([meta, metrics], "samples", "local_steps")
        site.replied(note, payload_bytes(result), work, site_results([metrics], of_evaluation=True))
        if "SVTPrivacy" in (meta.get(MetaKey.FILTER_HISTORY) or ()):
            site.collector.configure(round=note.round, differential_privacy=True)


class FlareServer(FLComponent):
    """Follows the rounds and publishes what the sites relay. Its path is fedgauge.FlareServer.

    The federation's name is `federation`, in which ``{job_id}`` stands for the id of the job.
    """

    __module__ = "fedgauge"

    def __init__(self, federation: str) -> None:
        super().__init__()
        self.federation = federation
        self._coordinator: Coordinator | None = None
        self._assigned: dict[str, tuple[str, int]] = {}  # each site's latest training task, and its round
        self._controller: Any = None  # of the latest training task
        self._local = threading.local()
        self._aborted = False

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        """FLARE's callback: follow the run's tasks, results and aggregation. It never raises."""
        with contained("FLARE server"):
            if event_type == EventType.START_RUN:
                leave_out_children()  # the simulator starts the sites from the server's process
                self._coordinator = Coordinator(self.federation.replace("{job_id}", str(fl_ctx.get_job_id())))
            elif self._coordinator:
                self._follow(self._coordinator, event_type, fl_ctx)

    def _follow(self, coordinator: Coordinator, event_type: str, fl_ctx: Any) -> None:
        if event_type == EventType.AFTER_TASK_DATA_FILTER:
            self._send(coordinator, fl_ctx)
        elif event_type == EventType.BEFORE_TASK_RESULT_FILTER:
            self._receive(coordinator, fl_ctx)
        elif event_type == EventType.AFTER_TASK_RESULT_FILTER:
            if round := self._trained_round(fl_ctx):
                _read_update(coordinator, round, fl_ctx)
        elif event_type in (AppEventType.BEFORE_CONTRIBUTION_ACCEPT, AppEventType.BEFORE_AGGREGATION):
            if event_type == AppEventType.BEFORE_AGGREGATION:
                coordinator.end_round()
                with contained("FLARE plan"):
                    coordinator.state_rule(coordinator.round, "mean" if averages(self._controller) else None)
            # FedAvg adds up each update as it arrives, so most aggregation happens while accepting.
            self._aggregating().close()
            self._aggregating().enter_context(coordinator.collector.aggregation(coordinator.round))
        elif event_type in (
            AppEventType.AFTER_CONTRIBUTION_ACCEPT,
            AppEventType.AFTER_AGGREGATION,
            EventType.AFTER_PROCESS_SUBMISSION,
        ):
            self._aggregating().close()
        elif event_type == EventType.FATAL_SYSTEM_ERROR:
            self._aborted = True
        elif event_type == EventType.END_RUN:
            self._aggregating().close()
            if not self._aborted:
                coordinator.end_round()
            coordinator.close(finished=not self._aborted)

    def _aggregating(self) -> ExitStack:
        stack: ExitStack = vars(self._local).setdefault("stack", ExitStack())
        return stack

    def _send(self, coordinator: Coordinator, fl_ctx: Any) -> None:
        data, site = fl_ctx.get_prop(FLContextKey.TASK_DATA), fl_ctx.get_peer_context().get_identity_name()
        name, number = fl_ctx.get_prop(FLContextKey.TASK_NAME), data.get_header(AppConstants.CURRENT_ROUND)
        controller = fl_ctx.get_prop(FLContextKey.RUNNER).current_wf.controller
        trains = name in (AppConstants.TASK_TRAIN, *(getattr(controller, key, None) for key in _TRAIN_TASK_NAMES))
        task: Task = "training" if trains else "evaluation"
        # FLARE counts rounds from 0. Tasks outside any round, such as cross-site evaluation, join the last.
        round = coordinator.round if number is None else number + 1
        if trains:
            self._controller = controller
            opens = round != coordinator.round or not coordinator.is_waiting
            coordinator.select(round, [site, *_targets(controller, name)] if opens else [site])
            self._assigned[site] = (fl_ctx.get_prop(FLContextKey.TASK_ID), round)
            if opens:
                with contained("FLARE plan"):
                    _state_plan(coordinator, controller, data, fl_ctx)
            kind, weights, meta = exchanged(data)
            # A model that is quantised or encrypted for the way is not the one from which the site starts.
            if kind == DataKind.WEIGHTS and not meta.get(MetaKey.PROCESSED_ALGORITHM):
                coordinator.sent_model(site, weights)
        data.add_cookie(_NOTE, coordinator.note(site, round, task))
        if (size := payload_bytes(data)) is not None:
            coordinator.collector.sent(round, size)

    def _receive(self, coordinator: Coordinator, fl_ctx: Any) -> None:
        result, site = fl_ctx.get_prop(FLContextKey.TASK_RESULT), fl_ctx.get_peer_context().get_identity_name()
        if round := self._trained_round(fl_ctx):
            coordinator.delivered(site, round)
        coordinator.receive(site, (result.get_cookie_jar() or {}).pop(_PARCEL, None))

    def _trained_round(self, fl_ctx: Any) -> int | None:
        """The round of the result at hand, if it is a good one for its site's latest training task."""
        task_id, round = self._assigned.get(fl_ctx.get_peer_context().get_identity_name(), (None, 0))
        is_good = fl_ctx.get_prop(FLContextKey.TASK_RESULT).get_return_code() == ReturnCode.OK
        return round if is_good and task_id == fl_ctx.get_prop(FLContextKey.TASK_ID) else None


def _read_update(coordinator: Coordinator, round: int, fl_ctx: Any) -> None:
    """Filters have unpacked the result by now, and no aggregator has changed it yet."""
    result, site = fl_ctx.get_prop(FLContextKey.TASK_RESULT), fl_ctx.get_peer_context().get_identity_name()
    kind, _, meta = exchanged(result)
    if algorithm := meta.get(MetaKey.PROCESSED_ALGORITHM):
        if algorithm == _HOMOMORPHIC:
            coordinator.returned_hidden(round)
        else:
            coordinator.returned_unreadable(round)
    elif kind in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF):
        steps = positive(meta.get(MetaKey.NUM_STEPS_CURRENT_ROUND)) or amount_of_training([meta])
        coordinator.returned_model(site, round, from_shareable(result), steps)


def _targets(controller: Any, name: str) -> list[str]:
    """No event names a site that is selected and never fetches its task, so this reads the controller's queue."""
    tasks = list(getattr(getattr(controller, "communicator", None), "_tasks", ()))
    standing = [task for task in tasks if task.name == name and task.completion_status is None]
    # A task that is relayed or sent to one of several goes to fewer sites than it lists.
    broadcast = [task for task in standing if any("Bcast" in type(prop).__name__ for prop in task.props.values())]
    return [str(target) for task in broadcast[:1] for target in task.targets or ()]


def _state_plan(coordinator: Coordinator, controller: Any, data: Any, fl_ctx: Any) -> None:
    round, stock = coordinator.round, made_by(controller, "nvflare")
    is_base = stock is None or stock.__name__ in ("Controller", "ModelController", "BaseFedAvg")
    algorithm = type(controller).__name__ if stock is None or is_base else stock.__name__
    coordinator.state(
        round,
        rounds=data.get_header(AppConstants.NUM_ROUNDS),
        algorithm="FedProx" if getattr(controller, "fedprox_mu", None) else algorithm,
    )
    coordinator.count_clients(round, len(fl_ctx.get_engine().get_clients()))
    if not is_base and getattr(getattr(controller, "sample_clients", None), "__module__", "").startswith("nvflare."):
        coordinator.state(round, selector="random")
    if weights := exchanged(data)[1]:
        coordinator.collector.model(weights, round=round)
