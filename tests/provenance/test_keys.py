import base64
import hashlib
import stat

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint, PublicKey, Signer, Trust, split_notes

CHECKPOINT = Checkpoint("events/abc/0", 7, bytes(range(32)))


def test_keys_are_made_once_and_only_their_owner_can_read_them(tmp_path):
    folder = tmp_path / "keys"
    first, second = Keys(folder, create=True), Keys(folder, create=True)
    assert (first.chain.id, first.signer.public) == (second.chain.id, second.signer.public)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def test_a_missing_or_damaged_key_is_named_and_never_replaced(tmp_path):
    with pytest.raises(ConfigError, match=r"digest\.key is missing"):
        Keys(tmp_path, create=False)
    Keys(tmp_path, create=True)
    (tmp_path / "chain-1.key").write_text("not hex")
    with pytest.raises(ConfigError, match=r"chain-1\.key is not a key"):
        Keys(tmp_path, create=True)


def test_a_checkpoint_has_the_c2sp_form():
    signer = Signer(bytes(32))
    text, signature = CHECKPOINT.signed_by(signer).split("\n\n")
    assert text.split("\n") == ["keelwatch/events/abc/0", "7", base64.b64encode(bytes(range(32))).decode()]
    dash, name, encoded = signature.removesuffix("\n").split(" ")
    raw = base64.b64decode(encoded)
    assert (dash, name, raw[:4]) == (
        "—",
        "keelwatch",
        hashlib.sha256(b"keelwatch\n\1" + signer.public.raw).digest()[:4],
    )
    Ed25519PublicKey.from_public_bytes(signer.public.raw).verify(raw[4:], f"{text}\n".encode())


def test_a_note_does_not_survive_a_change_or_another_key():
    signer = Signer(bytes(32))
    note = CHECKPOINT.signed_by(signer)
    assert PublicKey.parse(f" {signer.public}\n").signed(note)
    assert not signer.public.signed(note.replace("\n7\n", "\n6\n"))
    assert not Signer(b"x" * 32).public.signed(note)
    assert [Checkpoint.parse(found) for found in split_notes(f"{note}\n{note}{note.strip()}")] == [CHECKPOINT] * 3
    with pytest.raises(BadInputError):
        PublicKey.parse(str(signer.public).replace("keelwatch", "other"))


def test_after_a_rotation_old_signatures_verify_and_old_key_holders_trust_the_new(tmp_path):
    keys, elsewhere = Keys(tmp_path, create=True), Keys(tmp_path, create=False)
    old_key, old_signer = keys.chain, keys.signer
    keys.rotate()
    keys.rotate()
    assert elsewhere.made(keys.chain.id, b"new", keys.chain.sign(b"new"))
    assert elsewhere.made(old_key.id, b"old", old_key.sign(b"old"))
    assert elsewhere.chain.id == keys.chain.id != old_key.id
    assert Trust(old_signer.public, keys.handovers).vouches_for(CHECKPOINT.signed_by(keys.signer))
    assert [file.name for file in tmp_path.glob("signing-*")] == ["signing-3.key"]


def test_a_replaced_key_vouches_for_the_past_only_and_no_stranger_can_hand_over():
    old, new, stranger = (Signer(bytes([n]) * 32) for n in range(3))
    trust = Trust(
        new.public, [old.hand_over(new), stranger.sign("keelwatch key handover 1", new.public, stranger.public)]
    )
    assert trust.once_vouched_for(CHECKPOINT.signed_by(old))
    assert not trust.vouches_for(CHECKPOINT.signed_by(old))
    assert not trust.once_vouched_for(CHECKPOINT.signed_by(stranger))
