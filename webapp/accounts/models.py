from django.contrib.auth.models import AbstractUser
from django.db import models
from django.urls import reverse

from webapp.database import JsonText


class User(AbstractUser):
    """An administrator is a user with `is_superuser`."""


class Identity(models.Model):
    """Who a user is to an OpenID Connect provider."""

    user = models.ForeignKey(User, models.CASCADE, related_name="identities")
    issuer = models.TextField()
    subject = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint("issuer", "subject", name="one_identity")]


class Role(models.TextChoices):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    EDITOR = "editor"
    OWNER = "owner"


class Project(models.Model):
    name = models.CharField(max_length=120)
    has_examples = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def get_absolute_url(self) -> str:
        return reverse("project-home", args=[self.pk])

    @property
    def project(self) -> "Project":
        """Everything has one, and access is decided by it."""
        return self


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=10, choices=Role)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint("project", "user", name="one_membership")]


class Invitation(models.Model):
    """A link that lets one person join. It is deleted when used."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="invitations")
    role = models.CharField(max_length=10, choices=Role)
    note = models.CharField(max_length=120, blank=True)
    digest = models.CharField(max_length=64, unique=True)
    author = models.ForeignKey(User, models.CASCADE, related_name="+")
    expires = models.DateTimeField()

    class Meta:
        ordering = ["id"]


class Token(models.Model):
    """Acts in one project with its user's role. The command line's has no user, and edits."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="tokens")
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="tokens")
    name = models.CharField(max_length=120)
    digest = models.CharField(max_length=64, unique=True)
    created = models.DateTimeField(auto_now_add=True)
    last_used = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]


class Connection(models.Model):
    """A model server's address and key."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="connections")
    name = models.CharField(max_length=120)
    former_names = JsonText(default=list, db_default=[])  # which saved rewards may still use
    provider = models.CharField(max_length=20)
    base_url = models.CharField(max_length=500, blank=True)
    model = models.CharField(max_length=200)
    encrypted_key = models.TextField(blank=True)
    encrypted_headers = models.TextField(blank=True, default="", db_default="")  # a JSON object
    header_names = JsonText(default=list, db_default=[])
    key_variable = models.CharField(max_length=120, blank=True)
    input_price = models.FloatField(null=True)  # of a million tokens of its own model
    output_price = models.FloatField(null=True)
    concurrency = models.PositiveIntegerField(null=True)  # requests at once, over all workers
    listed = models.BooleanField(default=True)  # not where `rewardlab run` made it for one run

    class Meta:
        ordering = ["name", "id"]

    def prices_of(self, model: str) -> list[float] | None:
        if model != self.model or self.input_price is None or self.output_price is None:
            return None
        return [self.input_price, self.output_price]

    def prices_at_its_server(self, model: str) -> list[float] | None:
        """Its own, or else those of another connection to the same address."""
        address = self.base_url.rstrip("/")
        alike = Connection.objects.filter(
            project=self.project_id, base_url__in=[address, f"{address}/"]
        )
        return next(filter(None, (each.prices_of(model) for each in (self, *alike))), None)

    @property
    def limit_name(self) -> str:
        return f"connection:{self.pk}"

    @property
    def has_key(self) -> bool:
        return bool(self.encrypted_key or self.key_variable)
