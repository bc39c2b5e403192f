from django.db import models
from django.urls import reverse

from webapp.accounts.models import Connection, Project, User
from webapp.database import JsonText
from webapp.runs.models import Rollout


class Label(models.Model):
    """One kind of failure in a project's taxonomy."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="labels")
    name = models.CharField(max_length=80)
    key = models.CharField(max_length=240)  # the name, whatever its case and spacing
    former_keys = JsonText(default=list, db_default=[])  # which rubrics and links may still use
    category = models.CharField(max_length=80, blank=True)
    description = models.TextField(blank=True)
    archived = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint("project", "key", name="one_label")]


class Queue(models.Model):
    class Mode(models.TextChoices):
        SINGLE = "single"
        PAIR = "pair"
        CONFIRM = "confirm"  # a model's labels

    project = models.ForeignKey(Project, models.CASCADE, related_name="queues")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    name = models.CharField(max_length=120)
    instructions = models.TextField(blank=True)
    mode = models.CharField(max_length=10, choices=Mode)
    reviews_per_item = models.PositiveSmallIntegerField()
    hides_reward = models.BooleanField()
    reviewers = models.ManyToManyField(User, related_name="+")
    closed = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["closed", "-id"]

    def get_absolute_url(self) -> str:
        return reverse("queue", args=[self.pk])

    @property
    def verdicts(self) -> tuple[str, ...]:
        return {"single": OUTCOMES, "pair": PREFERENCES, "confirm": ANSWERS}[self.mode]


class QueueItem(models.Model):
    class State(models.TextChoices):
        OPEN = "open"  # it waits for reviews, and those that it has are hidden
        AGREED = "agreed"
        DISPUTED = "disputed"  # or too many skipped it
        SETTLED = "settled"

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="items")
    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="+")
    rival = models.ForeignKey(Rollout, models.CASCADE, null=True, related_name="+")
    trajectory = models.BigIntegerField()
    rival_trajectory = models.BigIntegerField(null=True)
    suggestion = models.ForeignKey("Annotation", models.CASCADE, null=True, related_name="+")
    state = models.CharField(max_length=10, choices=State, default=State.OPEN)

    class Meta:
        ordering = ["id"]

    def get_absolute_url(self) -> str:
        return reverse("item", args=[self.pk])

    @property
    def project(self) -> Project:
        return self.queue.project


class Assignment(models.Model):
    """A reviewer's at an item."""

    class State(models.TextChoices):
        HELD = "held"
        DONE = "done"
        SKIPPED = "skipped"

    item = models.ForeignKey(QueueItem, models.CASCADE, related_name="turns", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    state = models.CharField(max_length=10, choices=State)
    changed = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint("item", "user", name="one_turn")]


OUTCOMES = ("success", "failure")
PREFERENCES = ("a", "b", "tie")
ANSWERS = ("confirm", "reject")


class Annotation(models.Model):
    """On a trajectory, not on a rollout, so that it shows wherever that is graded again."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="annotations")
    trajectory = models.BigIntegerField(db_index=True)
    rival = models.BigIntegerField(null=True, db_index=True)  # b, in a preference
    occasion = models.CharField(max_length=40, blank=True)  # where a file lists a pair twice
    answers = models.ForeignKey("self", models.CASCADE, null=True, related_name="+")  # a model's
    item = models.ForeignKey(QueueItem, models.SET_NULL, null=True, related_name="reviews")
    is_final = models.BooleanField(default=False)  # an adjudication
    is_overruled = models.BooleanField(default=False, db_default=False)  # by its item's ruling

    step = models.PositiveIntegerField(null=True)  # 0 is the task; None is the whole
    cited = JsonText(default=list)  # more steps
    quote = models.TextField(blank=True)
    occurrence = models.PositiveIntegerField(default=0)  # of the quote in its step, from 0
    labels = models.ManyToManyField(Label, related_name="annotations")
    severity = models.CharField(max_length=10, blank=True)
    root_cause = models.BooleanField(default=False)
    verdict = models.CharField(max_length=10, blank=True)
    text = models.TextField(blank=True)

    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    author_name = models.CharField(max_length=150)
    is_imported = models.BooleanField(default=False)  # so its author's name is only a name
    model = models.CharField(max_length=200, blank=True)  # that made it
    resolved = models.BooleanField(default=False)
    deleted = models.BooleanField(default=False)  # hidden, until its row can go
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def get_absolute_url(self) -> str:
        return reverse("annotation", args=[self.pk])

    @property
    def rater(self) -> str:
        return rater(self.author_name, self.is_imported, self.model)

    @property
    def label_names(self) -> list[str]:
        return [label.name for label in self.labels.all()]

    @property
    def thread(self) -> list["Comment"]:
        return list(self.comments.all())

    @property
    def history(self) -> list["Revision"]:
        return list(self.revisions.all())


def rater(author_name: str, is_imported: bool, model: str) -> str:
    if model:
        return f"{model} (model)"
    return f"{author_name} (imported)" if is_imported else author_name


class Revision(models.Model):
    """An annotation as it stood after a change."""

    annotation = models.ForeignKey(Annotation, models.CASCADE, related_name="revisions")
    author_name = models.CharField(max_length=150)
    action = models.CharField(max_length=10)
    content = JsonText()
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]


class Comment(models.Model):
    annotation = models.ForeignKey(Annotation, models.CASCADE, related_name="comments")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    author_name = models.CharField(max_length=170)
    text = models.TextField()
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]


class Notice(models.Model):
    """In a user's inbox."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    annotation = models.ForeignKey(Annotation, models.CASCADE, related_name="+")
    sender = models.CharField(max_length=150)
    is_mention = models.BooleanField()  # or else a reply in a thread of theirs
    text = models.TextField()
    is_read = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-id"]


class SavedView(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="views")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    name = models.CharField(max_length=120)
    filter = JsonText()

    class Meta:
        ordering = ["name", "id"]


class LabelingJob(models.Model):
    """A question that a worker puts to a model about each of some rollouts."""

    class State(models.TextChoices):
        QUEUED = "queued"
        WORKING = "working"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ACTIVE = (State.QUEUED, State.WORKING)

    queue = models.OneToOneField(Queue, models.CASCADE, related_name="inquiry")
    question = models.TextField()
    label = models.ForeignKey(Label, models.RESTRICT, related_name="+")
    connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    model = models.CharField(max_length=200)
    waiting = JsonText()  # the rollouts that are still to be asked about
    failed = JsonText(default=list)  # those that got no answer
    denied = JsonText(default=list, db_default=[])  # the trajectories for which it said no
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    message = models.TextField(blank=True)  # why it failed, or why the last of `failed` did
    total = models.PositiveIntegerField()
    yes = models.PositiveIntegerField(default=0)
    no = models.PositiveIntegerField(default=0)
    tokens = models.PositiveBigIntegerField(default=0)
    started = models.DateTimeField(null=True)

    @property
    def project(self) -> Project:
        return self.queue.project

    @property
    def work(self) -> str:
        return f"inquiry:{self.pk}"

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def unanswered(self) -> int:
        return len(self.failed)

    @property
    def done(self) -> int:
        return self.total - len(self.waiting)
