"""Safe defaults, API keys, TLS and client certificates."""

import json
import ssl

import grpc
import pytest
import trustme
from tensorflow_serving.apis import model_management_pb2

from keras_bert import InputError, serving
from tests.serving.helpers import start_server


@pytest.fixture(scope="module")
def pem_directory(tmp_path_factory):
    """Has a CA, a client certificate from it and one from another CA, and two SSL configs."""
    directory, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    for name, issuer in [("client", authority), ("untrusted", trustme.CA())]:
        certificate = issuer.issue_cert("client.test")
        certificate.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        certificate.private_key_pem.write_to_path(directory / f"{name}.key")
    certificate = authority.issue_cert("127.0.0.1")
    key, chain, ca = (
        json.dumps(pem.bytes().decode())
        for pem in (certificate.private_key_pem, certificate.cert_chain_pems[0], authority.cert_pem)
    )
    text = f"server_key: {key} server_cert: {chain}"
    (directory / "tls.config").write_text(text)
    (directory / "mutual.config").write_text(f"{text} custom_ca: {ca} client_verify: true")
    return directory


@pytest.fixture(scope="module")
def mutual_tls_endpoint(get_export_directory, pem_directory):
    with start_server(
        model_base_path=get_export_directory("classify"),
        enable_model_warmup=False,
        ssl_config_file=pem_directory / "mutual.config",
    ) as endpoint:
        yield endpoint


def create_clients(endpoint, pem_directory, certificate_name):
    """Returns a gRPC client and an HTTP TLS context that present the named certificate."""
    context, files = ssl.create_default_context(cafile=pem_directory / "ca.pem"), {}
    if certificate_name:
        files["cert_file"] = pem_directory / f"{certificate_name}.pem"
        files["key_file"] = pem_directory / f"{certificate_name}.key"
        context.load_cert_chain(*files.values())
    client = serving.Client(endpoint.address, retries=0, ca_file=pem_directory / "ca.pem", **files)
    return client, context


def test_server_listens_on_loopback_by_default(generic_endpoint):
    assert generic_endpoint.address.startswith("127.0.0.1:")
    assert generic_endpoint.url.startswith("http://127.0.0.1:")


def test_reload_config_is_disabled_by_default(generic_endpoint):
    request = model_management_pb2.ReloadConfigRequest()
    with pytest.raises(grpc.RpcError, match="--allow_reload_config"):
        generic_endpoint.model_stub.HandleReloadConfigRequest(request)


def test_trusted_client_certificate_is_accepted(mutual_tls_endpoint, pem_directory):
    client, context = create_clients(mutual_tls_endpoint, pem_directory, "client")
    assert client.metadata.task == "classify"
    assert mutual_tls_endpoint.send_http("/health", ssl_context=context)[0] == 200


@pytest.mark.parametrize("certificate_name", [None, "untrusted"])
def test_other_client_certificate_is_rejected(mutual_tls_endpoint, pem_directory, certificate_name):
    client, context = create_clients(mutual_tls_endpoint, pem_directory, certificate_name)
    with pytest.raises(ConnectionError):
        client.infer(["a"])
    with pytest.raises(OSError):
        mutual_tls_endpoint.send_http("/health", ssl_context=context)


@pytest.mark.parametrize(("rest_api_tls", "scheme"), [(True, "https"), (False, "http")])
def test_tls_applies_to_http_unless_disabled(base_path, pem_directory, rest_api_tls, scheme):
    fields = {"ssl_config_file": pem_directory / "tls.config", "rest_api_tls": rest_api_tls}
    with start_server(model_base_path=base_path, **fields) as endpoint:
        context = create_clients(endpoint, pem_directory, None)[1]
        assert endpoint.url.startswith(f"{scheme}://")
        assert endpoint.send_http("/health", ssl_context=context)[0] == 200
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            endpoint.predict(x=[1.0])  # The channel is plain text.


def test_invalid_ssl_config_error_omits_key(tmp_path):
    (tmp_path / "ssl.config").write_text("server_key: confidential")
    with pytest.raises(InputError, match="line 1") as caught:
        serving.Server(serving.ServerConfig(ssl_config_file=tmp_path / "ssl.config"))
    assert "confidential" not in str(caught.value)


def test_api_key_file_protects_grpc(get_export_directory, tmp_path):
    (tmp_path / "key").write_text("secret\n")
    fields = {"api_key_file": tmp_path / "key", "enable_model_warmup": False}
    with start_server(model_base_path=get_export_directory("classify"), **fields) as endpoint:
        assert serving.Client(endpoint.address, api_key="secret").metadata.task == "classify"
        for api_key in ("wrong", None):
            with pytest.raises(PermissionError):
                serving.Client(endpoint.address, api_key=api_key).infer(["a"])


def test_api_key_variable_protects_every_route_except_health(base_path, monkeypatch):
    monkeypatch.setenv("KERAS_BERT_API_KEY", "secret")
    with start_server(model_base_path=base_path, metrics_path="/metrics") as endpoint:
        assert endpoint.send_http("/health")[0] == 200
        for path in ("/v1/models/default", "/v1/models", "/metrics"):
            assert endpoint.send_http(path)[0] == 401
            assert endpoint.send_http(path, Authorization="Bearer secret")[0] == 200
        assert endpoint.send_http("/info")[0] == 401
        for path in ("/", "/embed", "/rerank", "/similarity", "/v1/rerank", "/v1/embeddings"):
            assert endpoint.send_http(path, {})[0] == 401


def test_empty_api_key_is_rejected(monkeypatch):
    monkeypatch.setenv("KERAS_BERT_API_KEY", " ")
    with pytest.raises(InputError, match="KERAS_BERT_API_KEY"):
        serving.Server(serving.ServerConfig())
