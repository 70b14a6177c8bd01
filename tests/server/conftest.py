import dataclasses

import pytest
from model_fixtures import create_untrained_model
from server_helpers import create_drug_graph, start_server

import torsor
from torsor.calibration.fitting import fit_calibration
from torsor.reranking.fitting import fit_reranker
from torsor.server.metrics import ServerMetrics
from torsor.server.model_host import ModelHost
from torsor.server.routes import Services


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """An untrained embedding under a fitted reranker."""
    plain = create_untrained_model(create_drug_graph())
    reranker = fit_reranker(plain.embedding)
    calibration = fit_calibration(reranker.cross_validated, plain.graph)
    components = {"reranker": reranker.to_component(), "reranker_calibration": calibration.to_component()}
    directory = tmp_path_factory.mktemp("server") / "run"
    torsor.Model(dataclasses.replace(plain.state, components=components)).save(directory)
    return directory


@pytest.fixture(scope="session")
def host(model_directory):
    return ModelHost(model_directory, ServerMetrics())


@pytest.fixture(scope="session")
def model(host):
    return host.current.model


@pytest.fixture(scope="session")
def client(host):
    with start_server(Services(host, ServerMetrics())) as client:
        yield client
