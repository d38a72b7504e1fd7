"""Adding fedgauge to an NVIDIA FLARE job."""

from typing import Any

from fedgauge.errors import SettingsError
from fedgauge.model.values import NAME_RULE, is_name


def flare_job(job: Any, federation: str, *, relay: bool = True) -> None:
    """Add a component to the server and to every site of a FedJob or Recipe. Call it once the job is complete.

    Each machine takes its settings from its own FEDGAUGE_* variables, and needs fedgauge installed.
    Wrong arguments raise SettingsError, as does an unsupported FLARE.

    Args:
        job: A FedJob or a Recipe.
        federation: The name of this training run, in which ``{job_id}`` stands for the id that FLARE gives it.
        relay: Send the sites' events inside their results, for the server to publish. With False, they go
            straight to each site's FEDGAUGE_URL, or to its data folder.
    """
    from fedgauge.collectors.frameworks.flare_components import FlareClient, FlareServer

    if not is_name(federation):
        raise SettingsError(f"federation: a name is {NAME_RULE} (got {federation!r}).")
    # A Recipe has no public way to take a component, and makes its sites' apps late.
    if hasattr(job, "_ensure_client_apps_prepared"):
        job._ensure_client_apps_prepared()
        job = job._job
    if not hasattr(job, "_deploy_map"):
        raise SettingsError(f"job: give a FedJob or a Recipe (got {job!r:.80}).")
    if not (sites := [target for target in job._deploy_map if target != "server"]):
        raise SettingsError("job: it has no sites yet. Add the clients' executors first.")
    # Otherwise FLARE would copy a part of our source into the job, where it would hide the installed package.
    job.set_app_packages([*job.job.app_packages, "fedgauge"])
    job.to_server(FlareServer(federation), id="fedgauge")
    for site in sites:
        job.to(FlareClient(relay), site, id="fedgauge")
