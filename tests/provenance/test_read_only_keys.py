"""Keys that are made and rotated outside Keelwatch, of which each process has a copy."""

import shutil
import stat

import pytest
from click.testing import CliRunner

from keelwatch.cli.keys import keys as command
from keelwatch.errors import ConfigError
from keelwatch.operations.rotations import RotationSealer
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import PublicKey, Trust
from tests.support.stores import stepped


def run(*words):
    return CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False).stdout.strip()


def copy(folder, name):
    return Keys(shutil.copytree(folder, folder.with_name(name)), create=False)


def test_generated_keys_are_private_and_never_replaced(tmp_path):
    public = run("generate", folder := tmp_path / "keys")
    assert public == str(Keys(folder, create=False).signer.public)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}
    assert modes == dict.fromkeys(("admin.key", "chain-1.key", "digest.key", "signing-1.key"), 0o600)
    with pytest.raises(ConfigError, match="holds keys already"):
        run("generate", folder)


def test_processes_that_are_one_step_apart_in_a_rotation_accept_what_the_other_signs(tmp_path):
    first = PublicKey.parse(run("generate", folder := tmp_path / "keys"))
    for round_ in range(2):
        with pytest.raises(ConfigError, match="keys stage"):
            run("promote", folder)
        before = copy(folder, f"before-{round_}")
        run("stage", folder)
        staged = copy(folder, f"staged-{round_}")
        run("stage", folder)
        public = run("promote", folder)
        after = copy(folder, f"after-{round_}")
        assert before.chain.id == staged.chain.id != after.chain.id and public == str(after.signer.public)
        for one, other in ((before, staged), (staged, before), (staged, after), (after, staged)):
            assert one.made(other.chain.id, b"entry", other.chain.sign(b"entry"))
            assert one.trust.once_vouched_for(other.signer.sign("note"))
    assert Trust(first, after.handovers).vouches_for(after.signer.sign("note"))
    assert [file.name for file in (*folder.glob("signing*"), *folder.glob("next*"))] == ["signing-3.key"]


def test_a_store_makes_no_read_only_keys_and_seals_each_rotation_once(tmp_path):
    settings = {"keys_dir": (folder := tmp_path / "keys"), "keys_read_only": True}
    with pytest.raises(ConfigError, match="keys generate"), stepped(tmp_path / "store", **settings):
        pass
    assert not folder.exists()
    run("generate", folder)
    (folder / "admin.key").unlink()
    with stepped(tmp_path / "store", **settings) as pipeline:
        with pytest.raises(ConfigError, match="set KEELWATCH_API_KEY"):
            pipeline.store.api_keys.ensure_admin_key(make_one=True)
        (sealer := RotationSealer(pipeline.store))()
        run("stage", folder)
        sealer()
        public = run("promote", folder)
        for each in (sealer, sealer, RotationSealer(pipeline.store)):
            each()
            pipeline.drain()
        assert [rotation["public_key"] for rotation in pipeline.findings("key_rotation")] == [public]
        assert pipeline.problems() == []


def test_a_promotion_that_was_cut_short_is_finished_by_the_next(tmp_path):
    (keys := Keys(tmp_path, create=True)).stage()
    (tmp_path / "chain-2.key").write_text((tmp_path / "next-chain-2.key").read_text())
    keys.promote()
    assert keys.generation == 2
    assert [path.name for path in tmp_path.glob("*-1.key")] == ["chain-1.key"]
    assert not list(tmp_path.glob("next-*"))
