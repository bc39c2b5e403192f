from django.urls import include, path

urlpatterns = [
    path("api/v1/", include("webapp.api.urls")),
    path("", include("webapp.pages.urls")),
]

handler404 = "webapp.pages.views.home.not_found"
