import pytest

from keelwatch.encoders import load_encoder
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.rules import RuleValidator
from tests.support.data import public_file


@pytest.fixture(scope="session")
def minilm():
    return load_encoder("onnx")


@pytest.fixture(scope="session")
def validator(minilm):
    return RuleValidator(minilm)


@pytest.fixture(scope="session")
def default():
    return Catalog().kernel("default")


@pytest.fixture(scope="session")
def users_catalog():
    return Catalog([public_file("identity")])
