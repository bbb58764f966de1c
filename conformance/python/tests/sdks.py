"""The official MCP and A2A clients, each behind one blocking `call`."""

import uuid
from contextlib import ExitStack

import httpx
import httpx2
from a2a.client import ClientConfig, create_client
from a2a.types import GetTaskRequest, SendMessageRequest
from anyio.from_thread import start_blocking_portal
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from deal import RCTP_BIN


def signing(agent):
    def auth(request):
        signed = agent.signed(request.method, str(request.url), request.read(), {})
        request.headers.update(signed.headers)
        return request

    return auth


class Sdk(ExitStack):
    def __init__(self):
        super().__init__()
        self.portal = self.enter_context(start_blocking_portal())

    def open(self, manager):
        return self.enter_context(self.portal.wrap_async_context_manager(manager))


class Mcp(Sdk):
    def __init__(self, agent, path="/rctp/mcp", mode="auto"):
        super().__init__()
        http = self.open(httpx2.AsyncClient(auth=signing(agent), timeout=30))
        self.client = self.open(
            Client(streamable_http_client(agent.gateway + path, http_client=http), mode=mode)
        )

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def result(self, tool, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        """The decision and the body."""
        result = self.result(tool, **arguments)
        assert result.meta, result.content
        assert result.is_error == result.meta["rctp-decision"].startswith("forbid")
        return result.meta["rctp-decision"], result.structured_content

    def outcome(self, asked):
        return self.call("get_approval", id=asked["approval"]["id"])[1]["approval"].get("result")


class Bridge(Mcp):
    def __init__(self, url, folder, *arguments):
        Sdk.__init__(self)
        server = StdioServerParameters(
            command=str(RCTP_BIN), args=["mcp", "--url", url, "--dir", str(folder), *arguments]
        )
        self.client = self.open(Client(server))


class A2a(Sdk):
    def __init__(self, agent):
        super().__init__()
        config = ClientConfig(httpx_client=self.open(httpx.AsyncClient(auth=signing(agent), timeout=30)))
        self.client = self.portal.call(create_client, agent.gateway, config)

    def send(self, *parts, **members):
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": list(parts), **members}

        async def only():
            sent = ParseDict({"message": message}, SendMessageRequest())
            [reply] = [reply async for reply in self.client.send_message(sent)]
            return MessageToDict(reply)

        return self.portal.call(only)

    def task(self, task_id):
        return MessageToDict(self.portal.call(self.client.get_task, GetTaskRequest(id=task_id)))

    def call(self, action, **arguments):
        reply = self.send({"data": {"action": action, **arguments}})
        message = reply.get("message") or reply["task"]["status"]["message"]
        decision, data = message["metadata"]["rctp-decision"], message["parts"][0]["data"]
        states = {"auto": None, "ask": "TASK_STATE_AUTH_REQUIRED", "forbid": "TASK_STATE_REJECTED"}
        assert reply.get("task", {}).get("status", {}).get("state") == states[decision.split(";")[0]]
        return decision, data.get("a2a.ucp.checkout", data)

    def outcome(self, asked):
        task = self.task(asked["approval"]["id"])
        if task["status"]["state"] == "TASK_STATE_COMPLETED":
            return task["artifacts"][0]["parts"][0]["data"]
        return None
