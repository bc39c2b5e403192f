"""Settings. docs/deployment.md lists the environment variables."""

import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ

from environments.common import limits
from environments.common.errors import InputError
from webapp import datafolder

env = environ.Env()


def _need(module: str, what: str, extra: str) -> None:
    if not find_spec(module):
        raise InputError(f"{what} needs an extra: pip install '.[{extra}]'")


PACKAGE = Path(__file__).resolve().parent
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent  # a wheel, or a checkout
DATA = datafolder.prepare()

SECRET_KEY = env.str("REWARDLAB_SECRET_KEY", default="") or datafolder.secret_key(DATA)
HAS_GIVEN_SECRET_KEY = bool(env.str("REWARDLAB_SECRET_KEY", default=""))
DEBUG = env.bool("REWARDLAB_DEBUG", default=False)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("REWARDLAB_HOSTS", default=[])]

PUBLIC_URL = env.str("REWARDLAB_PUBLIC_URL", default="").rstrip("/")
if PUBLIC_URL:
    _public = urlsplit(PUBLIC_URL)
    if _public.scheme not in ("http", "https") or not _public.hostname or _public.path:
        raise InputError("REWARDLAB_PUBLIC_URL should be like https://rewardlab.example.org")
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL.lower()]
if PUBLIC_URL.lower().startswith("https:"):  # behind a proxy that ends TLS
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

BROKER_URL = env.str("BROKER_URL", default="")
if BROKER_URL:
    if BROKER_URL.partition("://")[0] not in ("redis", "rediss", "redis+socket"):
        raise InputError("BROKER_URL should be like redis://host")
    _need("redis", "Redis", "redis")
CLEAR_SECONDS = env.float("REWARDLAB_CLEAR_SECONDS", default=60.0)
EPISODES = env.int("REWARDLAB_EPISODES", default=0)  # 0: as many as the memory has room for
LOAD_EXAMPLES = env.bool("REWARDLAB_EXAMPLES", default=True)
LEASE_SECONDS = env.float("REWARDLAB_LEASE_SECONDS", default=15.0)
REQUEST_SECONDS = env.float("REWARDLAB_REQUEST_SECONDS", default=600.0)
RETRY_WAIT_SECONDS = env.float("REWARDLAB_RETRY_WAIT_SECONDS", default=0.5)

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_ace",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "webapp.work",
    "webapp.accounts",
    "webapp.catalog",
    "webapp.runs",
    "webapp.review",
    "webapp.studio",
    "webapp.training",
    "webapp.traces",
    "webapp.suites",
    "webapp.webhooks",
    "webapp.pages",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "webapp.pages.resubmission.ResubmissionMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "webapp.pages.middleware.storable_input",
    "webapp.pages.middleware.vary_by_htmx",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
    "webapp.pages.middleware.DatabaseOutage",
]
ROOT_URLCONF = "webapp.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "webapp.pages.access.navigation",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
                "webapp.pages.templatetags.controls",
                "webapp.pages.templatetags.environments",
                "webapp.pages.templatetags.navigation",
                "webapp.pages.templatetags.numbers",
                "webapp.pages.templatetags.pills",
                "webapp.pages.templatetags.review",
                "webapp.pages.templatetags.runs",
                "webapp.pages.templatetags.studio",
                "webapp.pages.templatetags.suites",
                "webapp.pages.templatetags.text",
            ],
        },
    }
]

DATABASES: dict[str, dict[str, Any]] = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA / "rewardlab.sqlite3"}
}
HAS_DATABASE_URL = bool(env.str("DATABASE_URL", default=""))
if HAS_DATABASE_URL:
    try:
        with warnings.catch_warnings(action="ignore"):
            DATABASES["default"] = env.db_url("DATABASE_URL")
        if not DATABASES["default"].get("ENGINE", "").endswith(("sqlite3", "postgresql")):
            raise ValueError
    except ValueError as error:
        raise InputError(
            "DATABASE_URL should be like postgres://user:password@host/name"
        ) from error
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
        "PRAGMA cache_size=-131072; PRAGMA journal_size_limit=67108864;"
        "PRAGMA secure_delete=ON",  # or deleted text would stay in the file's free pages
    }
else:
    _need("psycopg_pool", "PostgreSQL", "postgres")
    DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 10)
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
SESSION_COOKIE_NAME = "rewardlab_session"  # cookies are shared by all ports of localhost
CSRF_COOKIE_NAME = "rewardlab_csrf"
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 0.25  # hours
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = True

OIDC_ISSUER = env.str("REWARDLAB_OIDC_ISSUER", default="").strip()
OIDC_CLIENT_ID = env.str("REWARDLAB_OIDC_CLIENT_ID", default="").strip()
OIDC_CLIENT_SECRET = os.environ.get("REWARDLAB_OIDC_CLIENT_SECRET", "")  # it may start with a $
OIDC_NAME = env.str("REWARDLAB_OIDC_NAME", default="") or "single sign-on"
if OIDC_ISSUER or OIDC_CLIENT_ID:
    _issuer = urlsplit(OIDC_ISSUER)
    _is_local = _issuer.scheme == "http" and _issuer.hostname in ("localhost", "127.0.0.1")
    if not (_is_local or (_issuer.scheme == "https" and _issuer.hostname)):
        raise InputError("REWARDLAB_OIDC_ISSUER should be like https://login.example.org")
    if not OIDC_CLIENT_ID:
        raise InputError("REWARDLAB_OIDC_ISSUER needs REWARDLAB_OIDC_CLIENT_ID too")
    _need("authlib", "OpenID Connect", "oidc")

CAN_SEND_EMAIL = bool(env.str("EMAIL_URL", default=""))
if CAN_SEND_EMAIL:
    globals().update(env.email_url("EMAIL_URL"))
DEFAULT_FROM_EMAIL = env.str("EMAIL_FROM", default="rewardlab@localhost")

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "style-src": ["'self'", "'unsafe-inline'"],  # Plotly styles its charts inline
        "img-src": ["'self'", "data:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 64 * limits.MB
DATA_UPLOAD_MAX_NUMBER_FILES = 600  # each may be an open file
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000

STORE = env.str("REWARDLAB_STORE", default="")
PRIVATE_FOLDERS = [DATA]
STORAGES: dict[str, dict[str, Any]] = {
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"}
}
if STORE.lower().startswith("s3://"):
    _need("storages", "a store in S3", "s3")
    _bucket, _, _prefix = STORE[len("s3://") :].partition("/")
    for _alias, _within in (("store", _prefix), ("default", f"{_prefix.rstrip('/')}/uploads")):
        _options = {"bucket_name": _bucket, "location": _within.strip("/")}
        STORAGES[_alias] = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": _options}
elif "://" in STORE:
    raise InputError("REWARDLAB_STORE should be a folder, or like s3://bucket/prefix")
else:
    _shared = datafolder.folder_from_variable("REWARDLAB_STORE")
    PRIVATE_FOLDERS += [_shared] if _shared else []
    MEDIA_ROOT = (_shared or DATA) / "uploads"
    for _alias, _folder in (("store", _shared or DATA / "lab"), ("default", MEDIA_ROOT)):
        _backend = "django.core.files.storage.FileSystemStorage"
        STORAGES[_alias] = {"BACKEND": _backend, "OPTIONS": {"location": _folder}}

_plotly = find_spec("plotly")
assert _plotly is not None
STATIC_URL = "/static/"
STATICFILES_DIRS = [
    ASSETS / "static",
    ("plotly", Path(_plotly.origin or "").parent / "package_data"),
]
WHITENOISE_USE_FINDERS = True  # so that there is no collectstatic step

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["webapp.api.protocol.BearerAuthentication"],
    "DEFAULT_PARSER_CLASSES": ["webapp.api.protocol.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Rewardlab API",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. A token belongs to one project.",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "TAGS": [
        {"name": name}
        for names in (
            ("environments", "tasks", "versions", "uploads", "runs", "studio", "audits"),
            ("reward tests", "find", "annotations", "queues", "training", "models", "project"),
        )
        for name in names
    ],
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": [],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "filters": {
        "expected": {  # /healthz says 503 until the worker is ready
            "()": "django.utils.log.CallbackFilter",
            "callback": lambda record: getattr(record, "status_code", 0) != 503,
        }
    },
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["expected"]},
    },
}

CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {"MAX_ENTRIES": 5000},  # each reward test takes one
    }
}
