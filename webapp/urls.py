from django.urls import include, path

from webapp.api import traces

urlpatterns = [
    path("api/v1/", include("webapp.api.urls")),
    path("v1/traces", traces.receive, name="otlp-traces"),
    path("", include("webapp.pages.urls")),
]

handler404 = "webapp.pages.views.home.not_found"
