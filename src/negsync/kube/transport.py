"""Makes the SDK's connections treat proxies and certificates as kubectl does."""

import ssl
from urllib.parse import unquote
from urllib.request import getproxies

import urllib3
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from urllib3.util import create_urllib3_context, make_headers, parse_url

from negsync.config.values import is_loopback
from negsync.model.errors import KubeError


# The two classes keep urllib3's names, which appear in its errors.
class HTTPSConnection(urllib3.connection.HTTPSConnection):
    def connect(self) -> None:
        # From Python 3.13, urllib3 refuses a CA that has no key identifier, as older EKS clusters' CAs have.
        # The chain and the host name are still verified. Each connection gets its own context, because
        # urllib3 loads the certificate files into it, and they may have been rotated.
        self.ssl_context = create_urllib3_context()
        self.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # urllib3 matches the host name itself, unless the kubeconfig turns verification off.
        self.ssl_context.check_hostname = False
        if not self.ca_certs:
            self.ssl_context.load_default_certs()
        super().connect()


class HTTPSConnectionPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = HTTPSConnection


def connect(configuration: Configuration) -> ApiClient:
    configuration.retries = False
    configuration.keep_alive = True
    configuration.connection_pool_maxsize = 32
    try:
        _choose_proxy(configuration)
        api = ApiClient(configuration)
    except (ValueError, ImportError):
        # The error would quote the proxy's URL, which may hold a password.
        raise KubeError(
            0, "cannot use the proxy; set HTTPS_PROXY or the kubeconfig's proxy-url to http://HOST:PORT"
        ) from None
    api.user_agent = "negsync"
    manager = api.rest_client.pool_manager
    # A SOCKS proxy has pools of its own, which must stay.
    if manager.pool_classes_by_scheme["https"] is urllib3.HTTPSConnectionPool:
        manager.pool_classes_by_scheme = manager.pool_classes_by_scheme | {"https": HTTPSConnectionPool}
    return api


def _choose_proxy(configuration: Configuration) -> None:
    """The SDK has taken the proxy from the kubeconfig or else from the environment, and applies NO_PROXY."""
    if not (proxy := configuration.proxy):
        # Until the proxy has been set, the SDK searches the environment for one before each request.
        configuration.proxy = None
        return
    if proxy not in getproxies().values():
        # The kubeconfig names a proxy for this very cluster.
        configuration.no_proxy = None
    elif is_loopback((parse_url(configuration.host).host or "").strip("[]")):
        configuration.proxy = None
        return
    configuration.proxy = proxy if "://" in proxy else f"http://{proxy}"
    if password := parse_url(configuration.proxy).auth:
        configuration.proxy_headers = make_headers(proxy_basic_auth=unquote(password))
