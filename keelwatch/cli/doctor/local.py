"""The checks of what the settings name on this machine: identity files, models, the embedded store and its keys."""

import contextlib
import json
import os
import shutil
import sqlite3
from functools import partial

from keelwatch.cli.doctor.checks import Check, CheckResult
from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.identity.catalog import Catalog
from keelwatch.limits import MIB
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.server.discovery import address_file_in
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.runtime.embedded.database import VERSION
from keelwatch.stream_agents.state.agents import load_profile

_LITTLE_ROOM = 1024 * MIB


def local_checks(settings: Settings) -> list[Check]:
    rule_model = EncoderSettings(backend="onnx", model=settings.rule_model)
    checks = [
        Check("identity", partial(_identity, settings), "Correct the file or the setting that is named."),
        Check("encoder", partial(_encoder, settings.encoder), "Check [encoder] in the settings."),
        Check("rule model", partial(_encoder, rule_model), "Check rule_model in the settings."),
    ]
    if not settings.kafka:
        advice = "Check the folder and its server's log. `keelwatch restore` brings back a backup."
        checks.append(Check("store", partial(_store, settings), advice))
    given = settings.keys_read_only or settings.keys_folder.exists()
    if given or (not settings.kafka and (settings.data / "clickhouse").exists()):
        checks.append(Check("keys", partial(_keys, settings), "Check keys_dir, and who may read it."))
    return checks


def _identity(settings: Settings) -> CheckResult:
    catalog = Catalog(settings.identity)
    for section in settings.agents:
        load_profile(settings, catalog, Agent(section.tenant or DEFAULT_TENANT, section.id))
    return CheckResult("ok", "the kernels, templates and probes load")


def _encoder(settings: EncoderSettings) -> CheckResult:
    # Read when the hub's client is imported. A download would change the cache, and outlast the deadline.
    os.environ["HF_HUB_OFFLINE"] = "1"
    from huggingface_hub.errors import LocalEntryNotFoundError

    from keelwatch.encoders import encoder_for

    try:
        encoder = encoder_for(settings)
    except ConfigError as error:
        # The transformers library wraps it in an error of its own.
        cause = error.__cause__
        if cause and any(isinstance(each, LocalEntryNotFoundError) for each in (cause, cause.__cause__)):
            advice = "It is fetched from the Hugging Face hub when first used. Without a network, name a model folder."
            return CheckResult("warning", "its model is not downloaded yet", advice)
        raise
    asked, near, far = encoder.encode(["The cat sleeps.", "A cat is sleeping.", "Quarterly tax returns are due."])
    if not asked @ near > asked @ far:
        return CheckResult("failed", f"{encoder.name} does not tell like texts from unlike", "Name another model.")
    return CheckResult("ok", f"{encoder.name} tells like texts from unlike")


def _store(settings: Settings) -> CheckResult:
    """Without opening it, which would migrate it and keep `serve` from starting."""
    folder = settings.data
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return CheckResult("failed", f"{nearest} is not a folder that this user can write", "Name another with --data.")
    exists = (folder / "clickhouse").is_dir()
    outcome = _existing(settings) if exists else CheckResult("skipped", f"none yet in {folder}")
    if (free := shutil.disk_usage(nearest).free) < _LITTLE_ROOM:
        detail = f"{outcome.detail}; its disk has {free // MIB} MiB left"
        return CheckResult("warning", detail, "Make room on that disk.")
    return outcome


def _existing(settings: Settings) -> CheckResult:
    live = settings.data / "live"
    if (address_file := address_file_in(settings.data)).exists():
        url = json.loads(address_file.read_text("ascii"))["url"]
        with contextlib.closing(Api(url, None)) as api:
            try:
                api.get("/healthz")
            except UnavailableError as error:
                advice = "Read that server's log, and start `keelwatch serve`."
                return CheckResult("failed", f"its server: {error}", advice)
        return CheckResult("ok", f"{settings.data} is served at {url}, and is well")
    for path in sorted(live.glob("*.db")):
        try:
            # Even a read-only connection would leave files beside the database.
            with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                database.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            raise ConfigError(f"cannot read {path}: {error}") from None
        if version > VERSION:
            return CheckResult("failed", f"{path} has format {version}, from a newer Keelwatch", "Upgrade Keelwatch.")
    return CheckResult("ok", f"{settings.data} can be read, and has no server")


def _keys(settings: Settings) -> CheckResult:
    folder = settings.keys_folder
    if not (settings.keys_read_only or (settings.data / "clickhouse").exists() or any(folder.iterdir())):
        return CheckResult("skipped", f"none yet in {folder}")
    keys = Keys(folder, create=False)
    keys.trust  # noqa: B018 - it reads the signing key and the handovers
    staged = ", and the next is staged" * keys.is_staged
    return CheckResult("ok", f"the ledger's keys in {folder} can be read: generation {keys.generation}{staged}")
