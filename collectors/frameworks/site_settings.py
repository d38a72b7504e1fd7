"""Settings for each site of a process, from a function of the user's. Nothing that it does or gives raises."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fedgauge.collectors.meters.choice import OwnMeter, process_ledger
from fedgauge.collectors.meters.own_machine import OwnMachine
from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.site_grid import site_grid
from fedgauge.errors import SettingsError, suggestion
from fedgauge.model.values import NAME_RULE, is_name
from fedgauge.settings import Settings, load_settings

_OF_THE_MACHINE = {"watts", "cpu", "idle_watts", "embodied_kg", "lifespan_years", "machine", "machine_share"}
_GRID_SOURCES = ("grid_series", "grid_service", "grid_zone")
# Later settings are right or wrong depending on these.
_TRIED_FIRST = ("node", "g_per_kwh", "location", "grid_zone", "grid_column", "grid_token")
_SHARED = "so the site is measured with the settings that all sites share"


class Problem(NamedTuple):
    """A caveat in our own words, which is stored with the run, and the detail that goes to the log alone."""

    caveat: str
    detail: str = ""


class SiteRequest(NamedTuple):
    """The unchecked settings of one site. `default_name` is shown if it opts to show a name and gives none."""

    given: Mapping[Any, Any] = {}
    problems: tuple[Problem, ...] = ()
    default_name: str | None = None
    is_simulated: bool = False


class SiteSettings(NamedTuple):
    """A site's checked settings, its meter function if it has one, and what was wrong with its request."""

    settings: Settings
    meter: OwnMeter | None
    problems: tuple[Problem, ...]


class SettingsFunction:
    """The user's `sites` function. One that cannot travel in a pickle becomes a caveat, and stops nothing."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        if not callable(function):
            raise SettingsError(
                "sites: give a function from Flower's Context to a site's settings, such as "
                f"`lambda context: {{'location': 'PL'}}` (got a {type(function).__name__})."
            )
        self._function: Callable[[Any], object] | None = function
        self._pickled = b""
        self._problem: Problem | None = None

    def request(self, context: object) -> SiteRequest:
        """Call the function for one site."""
        if self._problem:
            return SiteRequest(problems=(self._problem,))
        step = "could not be unpickled: it raised"
        try:
            if self._function is None:
                self._function = pickle.loads(self._pickled)
            step = "raised"
            if isinstance(given := self._function(context), Mapping):
                return SiteRequest({name: value for name, value in given.items() if value is not None})
            problem = Problem(f"FlowerMod's `sites` gave {type(given).__name__} and not a dict, {_SHARED}.")
        except (Exception, SystemExit) as error:
            problem = Problem(f"FlowerMod's `sites` {step} {type(error).__name__}, {_SHARED}.", str(error))
        return SiteRequest(problems=(problem,))

    def __getstate__(self) -> dict[str, Any]:
        # Pickled apart, since a failure inside the app's own pickle would fail every message.
        state = vars(self) | {"_function": None}
        if self._function is not None:
            try:
                import cloudpickle

                state["_pickled"] = cloudpickle.dumps(self._function)
            except Exception as error:
                state["_problem"] = Problem(f"FlowerMod's `sites` cannot be pickled, {_SHARED}.", str(error))
        return state


def site_settings(request: SiteRequest, node: str) -> SiteSettings:
    """Lay a site's own settings over the shared ones, without any that is wrong. `node` is the site's hash."""
    with suppress(Exception):
        return _checked(request, node)
    problems = list(request.problems)
    kept: dict[str, Any] = {}
    for name in dict.fromkeys(name for name in (*_TRIED_FIRST, *request.given) if name in request.given):
        try:
            _checked(request._replace(given=kept | {name: request.given[name]}), node)
            kept[name] = request.given[name]
        except Exception as error:
            problems.append(Problem(_caveat_about(name, request.given[name]), str(error)))
            if name in ("node", "show_name"):  # a name leaves only on a clear yes
                kept["show_name"] = False
    # This raises if the shared settings are at fault.
    return _checked(request._replace(given=kept, problems=tuple(problems)), node)


def _caveat_about(name: object, value: object) -> str:
    """Values stay on this machine, and so does a key that may be a site's name."""
    if name in Settings.model_fields:
        return (
            f"FlowerMod's `sites` gave a `{name}` that cannot be used, so the shared one stands in. The log says why."
        )
    if isinstance(name, str) and name.isidentifier() and not isinstance(value, Mapping):
        hint = suggestion(name, Settings.model_fields)
        return f"FlowerMod's `sites` gave `{name:.40}`, which is not a setting, and is ignored.{hint}"
    return "FlowerMod's `sites` gave a key that is not a setting, and is ignored. Give one site's settings only."


def _checked(request: SiteRequest, node: str) -> SiteSettings:
    given = dict(request.given)
    meter = given.pop("meter") if callable(given.get("meter")) else None
    if "node" in given:
        given["node"] = str(given["node"])
    # A simulation's sites share one environment, so a name from there is not this site's.
    elif request.default_name and (request.is_simulated or not load_settings().node):
        given["node"] = request.default_name
    settings = load_settings(**given)
    if settings.show_name and not is_name(settings.node):
        raise SettingsError(f"show_name needs a node name of {NAME_RULE} (got {settings.node!r}).")
    if "node" in request.given and not settings.show_name and "show_name" not in given:
        warn_once("site name", "a `node` from `sites` is shown only with `show_name`, so sites appear as hashes.")
    if meter or given.keys() & _OF_THE_MACHINE:
        machine = OwnMachine(given.get("machine", node))
        machine.is_named, machine.is_simulated = "machine" in given, request.is_simulated
        machine.is_powered = bool(meter) or "watts" in given
        settings = settings.model_copy(update={"machine": machine})
    if request.given:
        settings = _without_foreign_grids(settings, given)
        site_grid(settings)
    if meter or "meter" in given:
        process_ledger(settings, meter)
    return SiteSettings(settings, meter, request.problems)


def _without_foreign_grids(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """A shared series or service would win over a site's own place. It stays only if it covers that place."""
    inherited = [name for name in _GRID_SOURCES if name not in given and getattr(settings, name)]
    if inherited and "g_per_kwh" not in given:
        if settings.location == load_settings().location:
            return settings
        by_place = settings.model_copy(update={"grid_zone": given.get("grid_zone")})
        with suppress(SettingsError):
            if "grid_series" in given or not site_grid(by_place).has_unplaced_series:
                return by_place
    return settings.model_copy(update=dict.fromkeys(inherited))
