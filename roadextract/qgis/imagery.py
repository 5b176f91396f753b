"""Resolves a raster layer (a file or a service) to the dataset name and credentials for the program."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from qgis.core import QgsApplication, QgsNetworkAccessManager, QgsProcessingException, QgsRasterLayer
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtNetwork import QNetworkProxy, QNetworkRequest

from .layers import make_absolute

# A project is untrusted input, so it can set only GDAL's cloud storage variables.
_CLOUD_VARIABLE = re.compile(
    r"(AWS|AZURE|GS|GOOGLE|OSS|SWIFT|OS|WEBHDFS|CPL_(AWS|AZURE|GS|OSS)|GDAL_HTTP)_\w+"
)
_OGC_PARAMETER = re.compile(r"(?i)(service|request|layers?|styles?|format|[cs]rs|tilematrixset)=")
# QGIS tests only whether a source has these, whatever their values.
_SERVICE_OPTIONS = ("IgnoreAxisOrientation", "InvertAxisOrientation", "IgnoreGetMapUrl")


class Imagery(NamedTuple):
    name: str
    environment: dict[str, str]
    """Credentials are passed in the environment, as any local user can read a command line."""
    is_service: bool = False


def resolve_imagery(layer: QgsRasterLayer) -> Imagery:
    if layer.providerType() == "gdal":
        return _resolve_file(layer.source(), layer.name())
    if layer.providerType() != "wms":
        raise QgsProcessingException(
            f"“{layer.name()}” uses QGIS's {layer.providerType()} provider. Add the same imagery as a "
            "WMS, WMTS or XYZ layer, or save it as a GeoTIFF with Export > Save As."
        )
    # QGIS does not encode a plus sign, which parse_qsl would decode as a space.
    pairs = parse_qsl(layer.source().replace("+", "%2B"), keep_blank_values=True)
    uri = dict(pairs)
    if uri.get("type") == "mbtiles":
        return Imagery(QUrl(uri["url"]).toLocalFile() or uri["url"], {})
    url = uri["url"] if "://" in uri["url"] else unquote(uri["url"])
    headers = {"Referer": uri["referer"]} if uri.get("referer") else {}
    headers.update({key[12:]: text for key, text in pairs if key.startswith("http-header:") and text})
    environment = _build_credential_variables(url, uri.get("authcfg", ""), headers, layer.name())
    if uri.get("username"):
        environment["GDAL_HTTP_USERPWD"] = f"{uri['username']}:{uri.get('password', '')}"
    if uri.get("type") == "xyz":
        return Imagery(url + (f"#zmax={uri['zmax']}" if uri.get("zmax") else ""), environment, True)
    layers, styles = (",".join(text for key, text in pairs if key == name) for name in ("layers", "styles"))
    if uri.get("tileMatrixSet"):
        kind, params = "WMTS", {"LAYER": layers, "STYLE": styles, "TILEMATRIXSET": uri["tileMatrixSet"]}
        params.update(pair.split("=", 1) for pair in uri.get("tileDimensions", "").split(";") if "=" in pair)
    else:
        kind, params = "WMS", {"LAYERS": layers, "STYLES": styles, "CRS": uri.get("crs", "")}
        if uri.get("time"):  # A WMS-T layer with a fixed time or range.
            params["TIME"] = uri["time"]
    params["FORMAT"] = uri.get("format", "")
    base, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if pair and not _OGC_PARAMETER.match(pair)]
    query = "&".join([*kept, urlencode(params, quote_via=quote)])
    options = "&".join(f"{name}=1" for name in _SERVICE_OPTIONS if name in uri)
    return Imagery(f"{kind}:{base}?{query}#{options}", environment, True)


def _resolve_file(source: str, title: str) -> Imagery:
    authcfg = re.search(r" authcfg='?(\w+)'?", source)
    name, *options = (source.replace(authcfg[0], "") if authcfg else source).split("|")
    environment = _build_credential_variables(
        name.replace("/vsicurl/", "", 1), authcfg[1] if authcfg else "", {}, title
    )
    for option in options:
        kind, _, setting = option.partition(":")
        variable, _, text = setting.partition("=")
        if kind != "credential" or not _CLOUD_VARIABLE.fullmatch(variable):
            raise QgsProcessingException(
                f"“{title}” is opened with the option {variable}, which the program cannot take. "
                "Add the layer without it, or save it as a GeoTIFF with Export > Save As."
            )
        environment[variable] = text
    return Imagery(make_absolute(name) if os.path.exists(name) else name, environment)  # noqa: PTH110


def _build_credential_variables(
    url: str, authcfg: str, headers: dict[str, str], title: str
) -> dict[str, str]:
    """Return the environment variables that give the program the HTTP headers and proxy of QGIS."""
    if authcfg:
        _, request = QgsApplication.authManager().updateNetworkRequest(QNetworkRequest(QUrl(url)), authcfg)
        stored = {
            bytes(key).decode(): bytes(request.rawHeader(key)).decode() for key in request.rawHeaderList()
        }
        if not stored:
            raise QgsProcessingException(
                f"The authentication configuration of “{title}” is locked, or its method is unsupported. "
                "Use a password, a header, a token or OAuth2."
            )
        headers = {**headers, **stored}
    # GDAL expects a comma-separated list of quoted headers.
    quoted = ('"' + re.sub(r'(["\\])', r"\\\1", f"{key}: {text}") + '"' for key, text in headers.items())
    environment = {"GDAL_HTTP_HEADERS": ",".join(quoted)} if headers else {}
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.fallbackProxy()
    if proxy.type() == QNetworkProxy.ProxyType.HttpProxy and not url.startswith(
        tuple(filter(None, [*manager.excludeList(), *manager.noProxyList()]))
    ):
        creds = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@" if proxy.user() else ""
        proxy_url = f"http://{creds}{proxy.hostName()}:{proxy.port()}"
        environment.update(http_proxy=proxy_url, https_proxy=proxy_url)
    return environment
