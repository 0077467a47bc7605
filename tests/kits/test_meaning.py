"""Recall by meaning, with all-MiniLM-L6-v2 and pgvector. Both are downloaded: `make test-install`."""

import pytest

from planloom import react
from planloom.errors import ConfigError
from planloom.kits import Memory
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel
from tests.support.postgres import new_database, server_with_pgvector

pytestmark = pytest.mark.install

# No question shares a word with its answer.
ANSWERS = {
    "Any food restrictions?": "Severely allergic to peanuts.",
    "Which pet lives there?": "Owns a golden retriever called Max.",
    "What job do they do?": "Works as an emergency nurse.",
    "Where on the plane?": "Prefers aisle seats when flying.",
}


@pytest.fixture(scope="module")
def minilm():
    import numpy
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.padding = None
    encoder = tokenizer.compile()
    model = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def embed(text):
        ids = numpy.array([encoder.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return model.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: [embed(text) for text in texts]


@pytest.fixture(scope="module")
def vector_server():
    with server_with_pgvector() as server:
        yield server.url


@pytest.fixture(params=["pgvector", "pgvector in another schema", "sqlite"])
def url(request, vector_server, sqlite):
    with new_database(vector_server) as postgres:
        if "schema" in request.param:
            connect(postgres).query("CREATE EXTENSION vector")
        yield {"pgvector": postgres, "sqlite": sqlite}.get(request.param, f"{postgres}?schema=agents")


def test_recall_goes_by_meaning(url, minilm):
    first, *rest = ANSWERS.values()
    Memory(url).remember(first, user="ann")
    memory = Memory(url, embeddings=minilm, at_start=1)
    for fact in rest:
        memory.remember(fact, user="ann")
    memory.remember("Any food restrictions? None.", user="bob")

    for question, answer in ANSWERS.items():
        assert Memory(url).recall(question, user="ann") == []
        assert memory.recall(question, user="ann")[0].text == answer
    model = ScriptedModel(["Noted."])
    react(model, memory=memory).run("Any food restrictions?", user="ann")
    assert "peanuts" in model.calls[0].text

    smaller = Memory(url, embeddings=lambda texts: [vector[:200] for vector in minilm(texts)])
    assert smaller.recall("Which pet lives there?", user="ann")[0].text == ANSWERS["Which pet lives there?"]
    memory.forget_all(user="ann")
    assert connect(url).query("SELECT count(*) AS n FROM store_vectors") == [{"n": 1}]


def test_postgres_without_pgvector_says_what_to_do(postgres, minilm):
    if connect(postgres).query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this Postgres has pgvector")

    with pytest.raises(ConfigError, match="needs pgvector"):
        Memory(postgres, embeddings=minilm).remember("Tea.", user="ann")
