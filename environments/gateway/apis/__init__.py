"""The model APIs that the gateway speaks to an agent."""

from environments.gateway.apis.base import ModelApi
from environments.gateway.apis.chat import ChatApi
from environments.gateway.apis.messages import MessagesApi
from environments.gateway.apis.responses import ResponsesApi

APIS: dict[str, ModelApi] = {
    api.protocol: api for api in (ChatApi(), ResponsesApi(), MessagesApi())
}
