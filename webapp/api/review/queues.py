"""Endpoints for review queues, and for asking a model."""

from pydantic import BaseModel, Field

from webapp.accounts.models import Role
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.review.annotations import AnnotationOut
from webapp.api.routing import ApiRequest, endpoint
from webapp.review.blinding import live_items
from webapp.review.models import LabelingJob, Queue, QueueItem
from webapp.review.queues import model_labeling, queues, reviewing, sampling
from webapp.review.search.filters import RolloutSearch


class QueueRequest(queues.NewQueue):
    filter: RolloutSearch = RolloutSearch()


class FillRequest(sampling.SampleSettings):
    filter: RolloutSearch = RolloutSearch()


class AskRequest(model_labeling.LabelingSettings):
    filter: RolloutSearch


class ItemQuery(Paging):
    state: QueueItem.State | None = None


class InquiryOut(ApiOutput):
    question: str
    model: str
    state: LabelingJob.State
    message: str
    total: int
    done: int
    yes: int
    no: int
    unanswered: int
    tokens: int


class QueueOut(BaseModel):
    id: int
    name: str
    instructions: str
    mode: Queue.Mode
    reviews_per_item: int
    hides_reward: bool
    closed: bool
    progress: queues.QueueProgress
    inquiry: InquiryOut | None = Field(description="Where a model fills it.")


class ItemOut(BaseModel):
    id: int
    queue: int
    rollout: int
    rival: int | None
    state: QueueItem.State
    suggestion: AnnotationOut | None = Field(description="The model's label to confirm.")
    reviews: list[AnnotationOut] = Field(description="While it is open, only your own.")


class NextOut(BaseModel):
    item: ItemOut | None = Field(description="Null if none is free for you.")


@endpoint(Role.VIEWER)
def list_queues(call: ApiRequest, query: Paging) -> Page[QueueOut]:
    found = call.access.project.queues.all()
    return Page[QueueOut].of(call, query, found, lambda page: (_shown(call, each) for each in page))


@endpoint(Role.EDITOR, 201)
def create_queue(call: ApiRequest, body: QueueRequest) -> QueueOut:
    return _shown(call, queues.create(call.visibility, body.filter, body))


@endpoint(Role.VIEWER)
def get_queue(call: ApiRequest, id: int) -> QueueOut:
    return _shown(call, _queue(call, id))


@endpoint(Role.EDITOR)
def change_queue(call: ApiRequest, id: int, body: queues.QueueChange) -> QueueOut:
    queue = _queue(call, id)
    queues.change(queue, body)
    return _shown(call, queue)


@endpoint(Role.EDITOR)
def delete_queue(call: ApiRequest, id: int) -> None:
    """Its reviews stay, as annotations."""
    queues.delete(_queue(call, id))


@endpoint(Role.VIEWER)
def list_items(call: ApiRequest, id: int, query: ItemQuery) -> Page[ItemOut]:
    found = queues.items(_queue(call, id))
    found = found.filter(state=query.state) if query.state else found
    return Page[ItemOut].of(
        call, query, found, lambda page: (_item_out(call, each) for each in page)
    )


@endpoint(Role.EDITOR)
def fill_queue(call: ApiRequest, id: int, body: FillRequest) -> QueueOut:
    queue = _queue(call, id)
    queues.fill(call.visibility, queue, body.filter, body)
    return _shown(call, queue)


@endpoint(Role.REVIEWER)
def take_item(call: ApiRequest, id: int) -> NextOut:
    """It is kept for you for twenty minutes."""
    item = reviewing.take_next_item(call.visibility, _queue(call, id))
    return NextOut(item=item and _item_out(call, item))


@endpoint(Role.REVIEWER)
def review_item(call: ApiRequest, id: int, body: reviewing.Review) -> AnnotationOut:
    """Posting again changes your review, for as long as you are blind."""
    return AnnotationOut.model_validate(reviewing.review(call.visibility, _item(call, id), body))


@endpoint(Role.REVIEWER)
def skip_item(call: ApiRequest, id: int) -> None:
    reviewing.skip(call.visibility, _item(call, id))


@endpoint(Role.REVIEWER)
def settle_item(call: ApiRequest, id: int, body: reviewing.Review) -> AnnotationOut:
    """Adjudicate. One who reviewed the item needs to be an editor."""
    return AnnotationOut.model_validate(reviewing.settle(call.visibility, _item(call, id), body))


@endpoint(Role.EDITOR, 202)
def ask_model(call: ApiRequest, body: AskRequest) -> QueueOut:
    """One call for each rollout. Each yes becomes an item of the new queue."""
    return _shown(call, model_labeling.start(call.visibility, body.filter, body).queue)


@endpoint(Role.EDITOR)
def cancel_asking(call: ApiRequest, id: int) -> QueueOut:
    inquiry = _inquiry(call, id)
    model_labeling.cancel(inquiry)
    return _shown(call, inquiry.queue)


@endpoint(Role.EDITOR)
def resume_asking(call: ApiRequest, id: int) -> QueueOut:
    """About the rollouts that are left, and those that got no answer."""
    inquiry = _inquiry(call, id)
    model_labeling.resume(inquiry)
    return _shown(call, inquiry.queue)


def _queue(call: ApiRequest, id: int) -> Queue:
    return call.load(call.access.project.queues.all(), pk=id)


def _inquiry(call: ApiRequest, id: int) -> LabelingJob:
    return call.load(LabelingJob.objects.all(), queue=_queue(call, id))


def _item(call: ApiRequest, id: int) -> QueueItem:
    return call.load(live_items().filter(queue__project=call.access.project), pk=id)


def _shown(call: ApiRequest, queue: Queue) -> QueueOut:
    same = QueueOut.model_fields.keys() - {"progress", "inquiry"}
    inquiry = LabelingJob.objects.filter(queue=queue).first()
    return QueueOut(
        **{name: getattr(queue, name) for name in same},
        progress=queues.queue_progress(call.visibility, queue),
        inquiry=InquiryOut.model_validate(inquiry) if inquiry else None,
    )


def _item_out(call: ApiRequest, item: QueueItem) -> ItemOut:
    visible = call.visibility.annotations
    suggestion = visible.filter(pk=item.suggestion_id).first() if item.suggestion_id else None
    return ItemOut(
        id=item.pk,
        queue=item.queue_id,
        rollout=item.rollout_id,
        rival=item.rival_id,
        state=QueueItem.State(item.state),
        suggestion=AnnotationOut.model_validate(suggestion) if suggestion else None,
        reviews=[AnnotationOut.model_validate(each) for each in visible.filter(item=item)],
    )
