import pytest

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles


@pytest.fixture(scope="session")
def encoder(tiny_backbone):
    return Encoder.load(ModelFiles.open(tiny_backbone), Window())


@pytest.fixture(scope="session")
def decode(tiny_backbone):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tiny_backbone / "tokenizer.json"))
    return lambda ids: tokenizer.decode(list(map(int, ids)), skip_special_tokens=False)
