from pathlib import Path  # SHIM

from ..chain.notes import Signer, VerifierKey
from ..store.disk import KeyFile
from .opening import KEY
from .opening import read_checkpoint as read_checkpoint


def read_signer(folder: Path, key: VerifierKey) -> Signer:
    return KeyFile(folder / KEY).signer(key)
