# Written by generate.py. Do not edit.

from typing import cast

import httpx

from .. import models
from .transport import AsyncTransport


class AsyncRoutes(AsyncTransport):
    """Every route, by its `operationId`. A refusal is raised."""

    async def get_health(self) -> models.Health:
        """Whether the API can reach Redis."""
        return cast("models.Health", await self.send("GET", "/healthz"))

    async def get_openapi(self) -> models.GetOpenapiAnswer:
        """This OpenAPI document."""
        return cast("models.GetOpenapiAnswer", await self.send("GET", "/openapi.json"))

    async def list_builds(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageBuild:
        """List builds."""
        return cast(
            "models.PageBuild",
            await self.send(
                "GET",
                "/v1/builds",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_build(self, id: str, *, project: str | None = None) -> models.Build:
        """Read a build."""
        return cast(
            "models.Build", await self.send("GET", "/v1/builds/{id}", path={"id": id}, query={"project": project})
        )

    async def list_certificates(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageCertificate:
        """List certificates."""
        return cast(
            "models.PageCertificate",
            await self.send(
                "GET",
                "/v1/certificates",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_certificate(self, name: str, *, project: str | None = None) -> models.Certificate:
        """Read a certificate."""
        return cast(
            "models.Certificate",
            await self.send("GET", "/v1/certificates/{name}", path={"name": name}, query={"project": project}),
        )

    async def renew_certificate(self, name: str, *, project: str | None = None) -> models.Certificate:
        """Order a certificate again."""
        return cast(
            "models.Certificate",
            await self.send("POST", "/v1/certificates/{name}/renew", path={"name": name}, query={"project": project}),
        )

    async def list_deliveries(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        resource: str | None = None,
        project: str | None = None,
    ) -> models.PageDelivery:
        """List deliveries, with their attempts."""
        return cast(
            "models.PageDelivery",
            await self.send(
                "GET",
                "/v1/deliveries",
                query={"limit": limit, "cursor": cursor, "state": state, "resource": resource, "project": project},
            ),
        )

    async def get_delivery(self, id: str, *, project: str | None = None) -> models.Delivery:
        """Read a delivery."""
        return cast(
            "models.Delivery",
            await self.send("GET", "/v1/deliveries/{id}", path={"id": id}, query={"project": project}),
        )

    async def replay_delivery(self, id: str, *, project: str | None = None) -> models.Delivery:
        """Send a delivery again."""
        return cast(
            "models.Delivery",
            await self.send("POST", "/v1/deliveries/{id}/replay", path={"id": id}, query={"project": project}),
        )

    async def list_domains(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageDomain:
        """List domains."""
        return cast(
            "models.PageDomain",
            await self.send(
                "GET",
                "/v1/domains",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_domain(self, name: str, *, project: str | None = None) -> models.Domain:
        """Read a domain."""
        return cast(
            "models.Domain",
            await self.send("GET", "/v1/domains/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_domain(
        self,
        name: str,
        body: models.DomainSpec | None = None,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Domain:
        """Add a domain, or check a pending one again."""
        return cast(
            "models.Domain",
            await self.send(
                "PUT",
                "/v1/domains/{name}",
                path={"name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_domain(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Domain:
        """Delete a domain."""
        return cast(
            "models.Domain",
            await self.send(
                "DELETE",
                "/v1/domains/{name}",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_events(
        self,
        *,
        resource: str | None = None,
        type: list[str] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        after: str | None = None,
        label: list[str] | None = None,
        last_event_id: str | None = None,
        project: str | None = None,
    ) -> models.PageEvent:
        """List or follow events."""
        return cast(
            "models.PageEvent",
            await self.send(
                "GET",
                "/v1/events",
                query={
                    "resource": resource,
                    "type": type,
                    "limit": limit,
                    "cursor": cursor,
                    "after": after,
                    "label": label,
                    "project": project,
                },
                header={"Last-Event-ID": last_event_id},
            ),
        )

    async def list_events_stream(
        self,
        *,
        resource: str | None = None,
        type: list[str] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        after: str | None = None,
        label: list[str] | None = None,
        last_event_id: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """List or follow events."""
        return await self.open(
            "GET",
            "/v1/events",
            query={
                "resource": resource,
                "type": type,
                "limit": limit,
                "cursor": cursor,
                "after": after,
                "label": label,
                "project": project,
            },
            header={"Last-Event-ID": last_event_id},
            accept="text/event-stream",
        )

    async def list_fleets(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
    ) -> models.PageFleet:
        """List fleets."""
        return cast(
            "models.PageFleet",
            await self.send(
                "GET", "/v1/fleets", query={"limit": limit, "cursor": cursor, "state": state, "label": label}
            ),
        )

    async def get_fleet(self, name: str) -> models.Fleet:
        """Read a fleet."""
        return cast("models.Fleet", await self.send("GET", "/v1/fleets/{name}", path={"name": name}))

    async def put_fleet(
        self,
        name: str,
        body: models.PutFleetBody,
        *,
        wait: str | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
    ) -> models.Fleet | models.Plan:
        """Create or update a fleet."""
        return cast(
            "models.Fleet | models.Plan",
            await self.send(
                "PUT",
                "/v1/fleets/{name}",
                path={"name": name},
                query={"wait": wait, "dry_run": dry_run},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_fleet(
        self,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        force: bool | None = None,
    ) -> models.Fleet:
        """Delete a fleet."""
        return cast(
            "models.Fleet",
            await self.send(
                "DELETE",
                "/v1/fleets/{name}",
                path={"name": name},
                query={"wait": wait, "force": force},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def resume_fleet(
        self, name: str, *, wait: str | None = None, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Fleet:
        """Resume a suspended fleet."""
        return cast(
            "models.Fleet",
            await self.send(
                "POST",
                "/v1/fleets/{name}/resume",
                path={"name": name},
                query={"wait": wait},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def suspend_fleet(
        self, name: str, *, wait: str | None = None, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Fleet:
        """Suspend a fleet."""
        return cast(
            "models.Fleet",
            await self.send(
                "POST",
                "/v1/fleets/{name}/suspend",
                path={"name": name},
                query={"wait": wait},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_flows(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageFlow:
        """List flows."""
        return cast(
            "models.PageFlow",
            await self.send(
                "GET",
                "/v1/flows",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def create_flow(
        self,
        body: models.CreateFlowBody,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Flow:
        """Run a flow."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows",
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_flow(self, id: str, *, project: str | None = None) -> models.Flow:
        """Read a flow."""
        return cast(
            "models.Flow", await self.send("GET", "/v1/flows/{id}", path={"id": id}, query={"project": project})
        )

    async def delete_flow(
        self, id: str, *, wait: str | None = None, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Flow:
        """Delete a flow."""
        return cast(
            "models.Flow",
            await self.send(
                "DELETE",
                "/v1/flows/{id}",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def exec_in_flow(
        self,
        id: str,
        body: models.ExecSpec,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Run a command in a step."""
        return cast(
            "models.Output",
            await self.send(
                "POST",
                "/v1/flows/{id}/exec",
                path={"id": id},
                query={"step": step, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def exec_in_flow_stream(
        self,
        id: str,
        body: models.ExecSpec,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Run a command in a step."""
        return await self.open(
            "POST",
            "/v1/flows/{id}/exec",
            path={"id": id},
            query={"step": step, "project": project},
            header={"Idempotency-Key": idempotency_key},
            json=body,
            accept="text/event-stream",
        )

    async def get_flow_logs(
        self,
        id: str,
        *,
        step: str | None = None,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Read or follow a step's logs."""
        return cast(
            "models.Output",
            await self.send(
                "GET",
                "/v1/flows/{id}/logs",
                path={"id": id},
                query={
                    "step": step,
                    "tail": tail,
                    "stream": stream,
                    "follow": follow,
                    "previous": previous,
                    "encoding": encoding,
                    "project": project,
                },
            ),
        )

    async def get_flow_logs_stream(
        self,
        id: str,
        *,
        step: str | None = None,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Read or follow a step's logs."""
        return await self.open(
            "GET",
            "/v1/flows/{id}/logs",
            path={"id": id},
            query={
                "step": step,
                "tail": tail,
                "stream": stream,
                "follow": follow,
                "previous": previous,
                "encoding": encoding,
                "project": project,
            },
            accept="text/event-stream",
        )

    async def restart_stage(
        self,
        id: str,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Flow:
        """Run the active stage again."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows/{id}/stages/{name}/restart",
                path={"id": id, "name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def stop_stage(
        self,
        id: str,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Flow:
        """Stop the active stage, and go on to the next."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows/{id}/stages/{name}/stop",
                path={"id": id, "name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def get_flow_stats(self, id: str, *, step: str | None = None, project: str | None = None) -> models.Stats:
        """Measure a step."""
        return cast(
            "models.Stats",
            await self.send("GET", "/v1/flows/{id}/stats", path={"id": id}, query={"step": step, "project": project}),
        )

    async def restart_step(
        self,
        id: str,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Flow:
        """Run a step of the active stage again, in a new container."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows/{id}/steps/{name}/restart",
                path={"id": id, "name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def stop_step(
        self,
        id: str,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Flow:
        """Stop a step of the active stage."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows/{id}/steps/{name}/stop",
                path={"id": id, "name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def stop_flow(
        self, id: str, *, wait: str | None = None, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Flow:
        """Stop a flow."""
        return cast(
            "models.Flow",
            await self.send(
                "POST",
                "/v1/flows/{id}/stop",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def list_flow_tokens(self, id: str, *, project: str | None = None) -> models.PageToken:
        """List a flow's tokens."""
        return cast(
            "models.PageToken",
            await self.send("GET", "/v1/flows/{id}/tokens", path={"id": id}, query={"project": project}),
        )

    async def mint_flow_token(
        self, id: str, body: models.NewToken | None = None, *, project: str | None = None
    ) -> models.Token:
        """Mint a token for the URLs of a flow's steps."""
        return cast(
            "models.Token",
            await self.send("POST", "/v1/flows/{id}/tokens", path={"id": id}, query={"project": project}, json=body),
        )

    async def revoke_flow_tokens(self, id: str, *, project: str | None = None) -> models.PageToken:
        """Revoke all of a flow's tokens."""
        return cast(
            "models.PageToken",
            await self.send("DELETE", "/v1/flows/{id}/tokens", path={"id": id}, query={"project": project}),
        )

    async def revoke_flow_token(self, id: str, token: str, *, project: str | None = None) -> models.PageToken:
        """Revoke a flow's token, by its id."""
        return cast(
            "models.PageToken",
            await self.send(
                "DELETE", "/v1/flows/{id}/tokens/{token}", path={"id": id, "token": token}, query={"project": project}
            ),
        )

    async def list_jobs(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        resource: str | None = None,
        project: str | None = None,
    ) -> models.PageJob:
        """List jobs."""
        return cast(
            "models.PageJob",
            await self.send(
                "GET",
                "/v1/jobs",
                query={"limit": limit, "cursor": cursor, "state": state, "resource": resource, "project": project},
            ),
        )

    async def get_job(self, id: str, *, wait: str | None = None, project: str | None = None) -> models.Job:
        """Read a job, or wait for it."""
        return cast(
            "models.Job",
            await self.send("GET", "/v1/jobs/{id}", path={"id": id}, query={"wait": wait, "project": project}),
        )

    async def cancel_job(
        self, id: str, *, wait: str | None = None, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Job:
        """Cancel a job."""
        return cast(
            "models.Job",
            await self.send(
                "POST",
                "/v1/jobs/{id}/cancel",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def retry_job(
        self, id: str, *, wait: str | None = None, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Job:
        """Retry a job."""
        return cast(
            "models.Job",
            await self.send(
                "POST",
                "/v1/jobs/{id}/retry",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def join(self, body: models.JoinReport) -> models.Joined:
        """Report that a machine's bootstrap has ended."""
        return cast("models.Joined", await self.send("POST", "/v1/join", json=body))

    async def list_keys(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageKey:
        """List keys."""
        return cast(
            "models.PageKey",
            await self.send(
                "GET",
                "/v1/keys",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def create_key(
        self, body: models.CreateKeyBody, *, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Key:
        """Create a key."""
        return cast(
            "models.Key",
            await self.send(
                "POST", "/v1/keys", query={"project": project}, header={"Idempotency-Key": idempotency_key}, json=body
            ),
        )

    async def get_key(self, id: str, *, project: str | None = None) -> models.Key:
        """Read a key of the caller's project."""
        return cast("models.Key", await self.send("GET", "/v1/keys/{id}", path={"id": id}, query={"project": project}))

    async def delete_key(
        self, id: str, *, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Key:
        """Revoke a key."""
        return cast(
            "models.Key",
            await self.send(
                "DELETE",
                "/v1/keys/{id}",
                path={"id": id},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def list_nodes(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
    ) -> models.PageNode:
        """List nodes."""
        return cast(
            "models.PageNode",
            await self.send(
                "GET", "/v1/nodes", query={"limit": limit, "cursor": cursor, "state": state, "label": label}
            ),
        )

    async def get_node(self, name: str) -> models.Node:
        """Read a node."""
        return cast("models.Node", await self.send("GET", "/v1/nodes/{name}", path={"name": name}))

    async def put_node(
        self,
        name: str,
        body: models.PutNodeBody,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
    ) -> models.Node | models.Plan:
        """Add or update a node."""
        return cast(
            "models.Node | models.Plan",
            await self.send(
                "PUT",
                "/v1/nodes/{name}",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "dry_run": dry_run},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_node(
        self,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        force: bool | None = None,
    ) -> models.Node:
        """Remove a node."""
        return cast(
            "models.Node",
            await self.send(
                "DELETE",
                "/v1/nodes/{name}",
                path={"name": name},
                query={"wait": wait, "force": force},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def cordon_node(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Node:
        """Close a node to new work."""
        return cast(
            "models.Node",
            await self.send(
                "POST",
                "/v1/nodes/{name}/cordon",
                path={"name": name},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def drain_node(
        self, name: str, *, wait: str | None = None, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Node:
        """Drain a node."""
        return cast(
            "models.Node",
            await self.send(
                "POST",
                "/v1/nodes/{name}/drain",
                path={"name": name},
                query={"wait": wait},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def create_join_token(self, name: str, body: models.NodeSpec) -> models.JoinToken:
        """Let a machine add itself as a node."""
        return cast(
            "models.JoinToken", await self.send("POST", "/v1/nodes/{name}/join-token", path={"name": name}, json=body)
        )

    async def uncordon_node(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Node:
        """Open a node to new work again."""
        return cast(
            "models.Node",
            await self.send(
                "POST",
                "/v1/nodes/{name}/uncordon",
                path={"name": name},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_projects(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
    ) -> models.PageProject:
        """List projects."""
        return cast(
            "models.PageProject",
            await self.send(
                "GET", "/v1/projects", query={"limit": limit, "cursor": cursor, "state": state, "label": label}
            ),
        )

    async def get_project(self, name: str) -> models.Project:
        """Read a project."""
        return cast("models.Project", await self.send("GET", "/v1/projects/{name}", path={"name": name}))

    async def put_project(
        self,
        name: str,
        body: models.PutProjectBody,
        *,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
    ) -> models.Project | models.Plan:
        """Create or update a project."""
        return cast(
            "models.Project | models.Plan",
            await self.send(
                "PUT",
                "/v1/projects/{name}",
                path={"name": name},
                query={"dry_run": dry_run},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_project(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None
    ) -> models.Project:
        """Delete a project."""
        return cast(
            "models.Project",
            await self.send(
                "DELETE",
                "/v1/projects/{name}",
                path={"name": name},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_rollouts(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageRollout:
        """List rollouts."""
        return cast(
            "models.PageRollout",
            await self.send(
                "GET",
                "/v1/rollouts",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_rollout(self, id: str, *, project: str | None = None) -> models.Rollout:
        """Read a rollout, with its progress."""
        return cast(
            "models.Rollout", await self.send("GET", "/v1/rollouts/{id}", path={"id": id}, query={"project": project})
        )

    async def list_sandboxes(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageSandbox:
        """List sandboxes."""
        return cast(
            "models.PageSandbox",
            await self.send(
                "GET",
                "/v1/sandboxes",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def create_sandbox(
        self,
        body: models.CreateSandboxBody,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Create a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes",
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_sandbox(self, id: str, *, project: str | None = None) -> models.Sandbox:
        """Read a sandbox."""
        return cast(
            "models.Sandbox", await self.send("GET", "/v1/sandboxes/{id}", path={"id": id}, query={"project": project})
        )

    async def put_sandbox(
        self,
        id: str,
        body: models.PutSandboxBody,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox | models.Plan:
        """Get or create a sandbox by name."""
        return cast(
            "models.Sandbox | models.Plan",
            await self.send(
                "PUT",
                "/v1/sandboxes/{id}",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Delete a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "DELETE",
                "/v1/sandboxes/{id}",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def patch_sandbox(
        self,
        id: str,
        body: models.PatchSandboxBody,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox | models.Plan:
        """Change part of a sandbox's spec."""
        return cast(
            "models.Sandbox | models.Plan",
            await self.send(
                "PATCH",
                "/v1/sandboxes/{id}",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def archive_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Archive a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/archive",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def connect(
        self, id: str, body: models.NewConnection | None = None, *, project: str | None = None
    ) -> models.Connection:
        """Connect through the gateway."""
        return cast(
            "models.Connection",
            await self.send(
                "POST", "/v1/sandboxes/{id}/connect", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def exec_in_sandbox(
        self, id: str, body: models.ExecSpec, *, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Output:
        """Run a command in a sandbox."""
        return cast(
            "models.Output",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/exec",
                path={"id": id},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def exec_in_sandbox_stream(
        self, id: str, body: models.ExecSpec, *, idempotency_key: str | None = None, project: str | None = None
    ) -> httpx.Response:
        """Run a command in a sandbox."""
        return await self.open(
            "POST",
            "/v1/sandboxes/{id}/exec",
            path={"id": id},
            query={"project": project},
            header={"Idempotency-Key": idempotency_key},
            json=body,
            accept="text/event-stream",
        )

    async def download_file_stream(
        self, id: str, *, path: str, tar: bool | None = None, project: str | None = None
    ) -> httpx.Response:
        """Download a file."""
        return await self.open(
            "GET",
            "/v1/sandboxes/{id}/files",
            path={"id": id},
            query={"path": path, "tar": tar, "project": project},
            accept="application/octet-stream",
        )

    async def upload_file(
        self,
        id: str,
        body: bytes,
        *,
        path: str,
        mode: str | None = None,
        tar: bool | None = None,
        project: str | None = None,
    ) -> models.WrittenFile:
        """Upload a file."""
        return cast(
            "models.WrittenFile",
            await self.send(
                "PUT",
                "/v1/sandboxes/{id}/files",
                path={"id": id},
                query={"path": path, "mode": mode, "tar": tar, "project": project},
                content=body,
            ),
        )

    async def fork_sandbox(
        self,
        id: str,
        body: models.ForkSandboxBody | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.PageSandbox:
        """Fork a sandbox."""
        return cast(
            "models.PageSandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/fork",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def list_folder(
        self, id: str, *, path: str, limit: int | None = None, cursor: str | None = None, project: str | None = None
    ) -> models.Folder:
        """List a folder."""
        return cast(
            "models.Folder",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/fs/list",
                path={"id": id},
                query={"path": path, "limit": limit, "cursor": cursor, "project": project},
            ),
        )

    async def make_folder(self, id: str, body: models.NewFolder, *, project: str | None = None) -> models.FileInfo:
        """Make a folder."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST", "/v1/sandboxes/{id}/fs/mkdir", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def move_file(self, id: str, body: models.FileMove, *, project: str | None = None) -> models.FileInfo:
        """Move a file or a folder."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST", "/v1/sandboxes/{id}/fs/move", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def remove_file(self, id: str, body: models.FileRemoval, *, project: str | None = None) -> models.FileInfo:
        """Remove a file or a folder."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST", "/v1/sandboxes/{id}/fs/remove", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def search_files(
        self,
        id: str,
        *,
        path: str,
        name: str | None = None,
        content: str | None = None,
        regex: bool | None = None,
        exclude: list[str] | None = None,
        limit: int | None = None,
        project: str | None = None,
    ) -> models.Matches:
        """Search a folder by name or content."""
        return cast(
            "models.Matches",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/fs/search",
                path={"id": id},
                query={
                    "path": path,
                    "name": name,
                    "content": content,
                    "regex": regex,
                    "exclude": exclude,
                    "limit": limit,
                    "project": project,
                },
            ),
        )

    async def stat_file(self, id: str, *, path: str, project: str | None = None) -> models.FileInfo:
        """Describe a file."""
        return cast(
            "models.FileInfo",
            await self.send(
                "GET", "/v1/sandboxes/{id}/fs/stat", path={"id": id}, query={"path": path, "project": project}
            ),
        )

    async def watch_folder_stream(
        self, id: str, *, path: str, recursive: bool | None = None, project: str | None = None
    ) -> httpx.Response:
        """Watch a folder."""
        return await self.open(
            "GET",
            "/v1/sandboxes/{id}/fs/watch",
            path={"id": id},
            query={"path": path, "recursive": recursive, "project": project},
            accept="text/event-stream",
        )

    async def keep_sandbox_alive(
        self, id: str, body: models.Keepalive | None = None, *, project: str | None = None
    ) -> models.Sandbox:
        """Keep a sandbox alive."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST", "/v1/sandboxes/{id}/keepalive", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def get_logs(
        self,
        id: str,
        *,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Read or follow a sandbox's logs."""
        return cast(
            "models.Output",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/logs",
                path={"id": id},
                query={
                    "tail": tail,
                    "stream": stream,
                    "follow": follow,
                    "previous": previous,
                    "encoding": encoding,
                    "project": project,
                },
            ),
        )

    async def get_logs_stream(
        self,
        id: str,
        *,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Read or follow a sandbox's logs."""
        return await self.open(
            "GET",
            "/v1/sandboxes/{id}/logs",
            path={"id": id},
            query={
                "tail": tail,
                "stream": stream,
                "follow": follow,
                "previous": previous,
                "encoding": encoding,
                "project": project,
            },
            accept="text/event-stream",
        )

    async def pause_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Pause a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/pause",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_ports(self, id: str, *, project: str | None = None) -> models.PageListener:
        """List the ports that something is listening on."""
        return cast(
            "models.PageListener",
            await self.send("GET", "/v1/sandboxes/{id}/ports", path={"id": id}, query={"project": project}),
        )

    async def list_processes(self, id: str, *, project: str | None = None) -> models.PageProcess:
        """List the processes."""
        return cast(
            "models.PageProcess",
            await self.send("GET", "/v1/sandboxes/{id}/processes", path={"id": id}, query={"project": project}),
        )

    async def start_process(
        self, id: str, body: models.ProcessSpec, *, idempotency_key: str | None = None, project: str | None = None
    ) -> models.Process:
        """Start a process."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/processes",
                path={"id": id},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_process(self, id: str, process: str, *, project: str | None = None) -> models.Process:
        """Read a process."""
        return cast(
            "models.Process",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/processes/{process}",
                path={"id": id, "process": process},
                query={"project": project},
            ),
        )

    async def delete_process(self, id: str, process: str, *, project: str | None = None) -> models.Process:
        """Kill a process, and forget it."""
        return cast(
            "models.Process",
            await self.send(
                "DELETE",
                "/v1/sandboxes/{id}/processes/{process}",
                path={"id": id, "process": process},
                query={"project": project},
            ),
        )

    async def write_to_process(
        self,
        id: str,
        process: str,
        body: models.InputSpec,
        *,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Write to a process's input."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/processes/{process}/input",
                path={"id": id, "process": process},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_process_output(
        self,
        id: str,
        process: str,
        *,
        offset: int | None = None,
        follow: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Read or follow a process's output."""
        return cast(
            "models.Output",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/processes/{process}/output",
                path={"id": id, "process": process},
                query={"offset": offset, "follow": follow, "encoding": encoding, "project": project},
            ),
        )

    async def get_process_output_stream(
        self,
        id: str,
        process: str,
        *,
        offset: int | None = None,
        follow: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Read or follow a process's output."""
        return await self.open(
            "GET",
            "/v1/sandboxes/{id}/processes/{process}/output",
            path={"id": id, "process": process},
            query={"offset": offset, "follow": follow, "encoding": encoding, "project": project},
            accept="text/event-stream",
        )

    async def resize_process(
        self, id: str, process: str, body: models.TerminalSize, *, project: str | None = None
    ) -> models.Process:
        """Resize a process's terminal."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/processes/{process}/resize",
                path={"id": id, "process": process},
                query={"project": project},
                json=body,
            ),
        )

    async def signal_process(
        self,
        id: str,
        process: str,
        body: models.SignalSpec,
        *,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Signal a process."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/processes/{process}/signal",
                path={"id": id, "process": process},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def recover_sandbox(
        self,
        id: str,
        body: models.Recovery | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Bring a lost sandbox back on another node."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/recover",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def reset_sandbox(
        self,
        id: str,
        body: models.ResetRequest | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Reset a sandbox's root filesystem."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/reset",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def restart_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Restart a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/restart",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def resume_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Resume a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/resume",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def end_session(self, id: str, session: str, *, project: str | None = None) -> None:
        """Delete a session."""
        return cast(
            "None",
            await self.send(
                "DELETE",
                "/v1/sandboxes/{id}/sessions/{session}",
                path={"id": id, "session": session},
                query={"project": project},
            ),
        )

    async def list_sandbox_snapshots(
        self,
        id: str,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        project: str | None = None,
    ) -> models.PageVolumeSnapshot:
        """List the snapshots of a whole sandbox."""
        return cast(
            "models.PageVolumeSnapshot",
            await self.send(
                "GET",
                "/v1/sandboxes/{id}/snapshots",
                path={"id": id},
                query={"limit": limit, "cursor": cursor, "state": state, "project": project},
            ),
        )

    async def create_sandbox_snapshot(
        self,
        id: str,
        body: models.CreateSandboxSnapshotBody | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.VolumeSnapshot:
        """Take a snapshot of a sandbox."""
        return cast(
            "models.VolumeSnapshot",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/snapshots",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def start_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Start a sandbox that is stopped, paused, archived or has failed."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/start",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def get_stats(self, id: str, *, project: str | None = None) -> models.Stats:
        """Measure a sandbox."""
        return cast(
            "models.Stats",
            await self.send("GET", "/v1/sandboxes/{id}/stats", path={"id": id}, query={"project": project}),
        )

    async def stop_sandbox(
        self,
        id: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Stop a sandbox."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/sandboxes/{id}/stop",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_tokens(self, id: str, *, project: str | None = None) -> models.PageToken:
        """List a sandbox's tokens."""
        return cast(
            "models.PageToken",
            await self.send("GET", "/v1/sandboxes/{id}/tokens", path={"id": id}, query={"project": project}),
        )

    async def mint_token(
        self, id: str, body: models.NewToken | None = None, *, project: str | None = None
    ) -> models.Token:
        """Mint a token for a sandbox's URLs."""
        return cast(
            "models.Token",
            await self.send(
                "POST", "/v1/sandboxes/{id}/tokens", path={"id": id}, query={"project": project}, json=body
            ),
        )

    async def revoke_tokens(self, id: str, *, project: str | None = None) -> models.PageToken:
        """Revoke all of a sandbox's tokens."""
        return cast(
            "models.PageToken",
            await self.send("DELETE", "/v1/sandboxes/{id}/tokens", path={"id": id}, query={"project": project}),
        )

    async def revoke_token(self, id: str, token: str, *, project: str | None = None) -> models.PageToken:
        """Revoke a token, by its id."""
        return cast(
            "models.PageToken",
            await self.send(
                "DELETE",
                "/v1/sandboxes/{id}/tokens/{token}",
                path={"id": id, "token": token},
                query={"project": project},
            ),
        )

    async def list_schedules(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageSchedule:
        """List schedules."""
        return cast(
            "models.PageSchedule",
            await self.send(
                "GET",
                "/v1/schedules",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_schedule(self, name: str, *, project: str | None = None) -> models.Schedule:
        """Read a schedule."""
        return cast(
            "models.Schedule",
            await self.send("GET", "/v1/schedules/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_schedule(
        self,
        name: str,
        body: models.PutScheduleBody,
        *,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Schedule | models.Plan:
        """Create or update a schedule."""
        return cast(
            "models.Schedule | models.Plan",
            await self.send(
                "PUT",
                "/v1/schedules/{name}",
                path={"name": name},
                query={"dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_schedule(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Schedule:
        """Delete a schedule."""
        return cast(
            "models.Schedule",
            await self.send(
                "DELETE",
                "/v1/schedules/{name}",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def pause_schedule(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Schedule:
        """Pause a schedule."""
        return cast(
            "models.Schedule",
            await self.send(
                "POST",
                "/v1/schedules/{name}/pause",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def resume_schedule(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Schedule:
        """Resume a schedule."""
        return cast(
            "models.Schedule",
            await self.send(
                "POST",
                "/v1/schedules/{name}/resume",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def run_schedule(
        self,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Sandbox:
        """Run a schedule now."""
        return cast(
            "models.Sandbox",
            await self.send(
                "POST",
                "/v1/schedules/{name}/run",
                path={"name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_secrets(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageSecret:
        """List secrets."""
        return cast(
            "models.PageSecret",
            await self.send(
                "GET",
                "/v1/secrets",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_secret(self, name: str, *, project: str | None = None) -> models.Secret:
        """Read a secret."""
        return cast(
            "models.Secret",
            await self.send("GET", "/v1/secrets/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_secret(
        self,
        name: str,
        body: models.PutSecretBody,
        *,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Secret | models.Plan:
        """Store a secret."""
        return cast(
            "models.Secret | models.Plan",
            await self.send(
                "PUT",
                "/v1/secrets/{name}",
                path={"name": name},
                query={"dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_secret(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Secret:
        """Delete a secret."""
        return cast(
            "models.Secret",
            await self.send(
                "DELETE",
                "/v1/secrets/{name}",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_services(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageService:
        """List services."""
        return cast(
            "models.PageService",
            await self.send(
                "GET",
                "/v1/services",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_service(self, name: str, *, project: str | None = None) -> models.Service:
        """Read a service."""
        return cast(
            "models.Service",
            await self.send("GET", "/v1/services/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_service(
        self,
        name: str,
        body: models.PutServiceBody,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service | models.Plan:
        """Create or update a service."""
        return cast(
            "models.Service | models.Plan",
            await self.send(
                "PUT",
                "/v1/services/{name}",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_service(
        self,
        name: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Delete a service."""
        return cast(
            "models.Service",
            await self.send(
                "DELETE",
                "/v1/services/{name}",
                path={"name": name},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def connect_in_service(
        self,
        name: str,
        body: models.NewConnection | None = None,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Connection:
        """Connect through the gateway, in a replica."""
        return cast(
            "models.Connection",
            await self.send(
                "POST",
                "/v1/services/{name}/connect",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                json=body,
            ),
        )

    async def exec_in_service(
        self,
        name: str,
        body: models.ExecSpec,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Run a command in a replica."""
        return cast(
            "models.Output",
            await self.send(
                "POST",
                "/v1/services/{name}/exec",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def exec_in_service_stream(
        self,
        name: str,
        body: models.ExecSpec,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Run a command in a replica."""
        return await self.open(
            "POST",
            "/v1/services/{name}/exec",
            path={"name": name},
            query={"replica": replica, "task": task, "revision": revision, "project": project},
            header={"Idempotency-Key": idempotency_key},
            json=body,
            accept="text/event-stream",
        )

    async def download_file_in_service_stream(
        self,
        name: str,
        *,
        path: str,
        tar: bool | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Download a file, in a replica."""
        return await self.open(
            "GET",
            "/v1/services/{name}/files",
            path={"name": name},
            query={
                "path": path,
                "tar": tar,
                "replica": replica,
                "task": task,
                "revision": revision,
                "project": project,
            },
            accept="application/octet-stream",
        )

    async def upload_file_in_service(
        self,
        name: str,
        body: bytes,
        *,
        path: str,
        mode: str | None = None,
        tar: bool | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.WrittenFile:
        """Upload a file, in a replica."""
        return cast(
            "models.WrittenFile",
            await self.send(
                "PUT",
                "/v1/services/{name}/files",
                path={"name": name},
                query={
                    "path": path,
                    "mode": mode,
                    "tar": tar,
                    "replica": replica,
                    "task": task,
                    "revision": revision,
                    "project": project,
                },
                content=body,
            ),
        )

    async def list_folder_in_service(
        self,
        name: str,
        *,
        path: str,
        limit: int | None = None,
        cursor: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Folder:
        """List a folder, in a replica."""
        return cast(
            "models.Folder",
            await self.send(
                "GET",
                "/v1/services/{name}/fs/list",
                path={"name": name},
                query={
                    "path": path,
                    "limit": limit,
                    "cursor": cursor,
                    "replica": replica,
                    "task": task,
                    "revision": revision,
                    "project": project,
                },
            ),
        )

    async def make_folder_in_service(
        self,
        name: str,
        body: models.NewFolder,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.FileInfo:
        """Make a folder, in a replica."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST",
                "/v1/services/{name}/fs/mkdir",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                json=body,
            ),
        )

    async def move_file_in_service(
        self,
        name: str,
        body: models.FileMove,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.FileInfo:
        """Move a file or a folder, in a replica."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST",
                "/v1/services/{name}/fs/move",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                json=body,
            ),
        )

    async def remove_file_in_service(
        self,
        name: str,
        body: models.FileRemoval,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.FileInfo:
        """Remove a file or a folder, in a replica."""
        return cast(
            "models.FileInfo",
            await self.send(
                "POST",
                "/v1/services/{name}/fs/remove",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                json=body,
            ),
        )

    async def search_files_in_service(
        self,
        target: str,
        *,
        path: str,
        content: str | None = None,
        regex: bool | None = None,
        exclude: list[str] | None = None,
        limit: int | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
        name: str | None = None,
    ) -> models.Matches:
        """Search a folder by name or content, in a replica."""
        return cast(
            "models.Matches",
            await self.send(
                "GET",
                "/v1/services/{name}/fs/search",
                path={"name": target},
                query={
                    "path": path,
                    "content": content,
                    "regex": regex,
                    "exclude": exclude,
                    "limit": limit,
                    "replica": replica,
                    "task": task,
                    "revision": revision,
                    "project": project,
                    "name": name,
                },
            ),
        )

    async def stat_file_in_service(
        self,
        name: str,
        *,
        path: str,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.FileInfo:
        """Describe a file, in a replica."""
        return cast(
            "models.FileInfo",
            await self.send(
                "GET",
                "/v1/services/{name}/fs/stat",
                path={"name": name},
                query={"path": path, "replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def watch_folder_in_service_stream(
        self,
        name: str,
        *,
        path: str,
        recursive: bool | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Watch a folder, in a replica."""
        return await self.open(
            "GET",
            "/v1/services/{name}/fs/watch",
            path={"name": name},
            query={
                "path": path,
                "recursive": recursive,
                "replica": replica,
                "task": task,
                "revision": revision,
                "project": project,
            },
            accept="text/event-stream",
        )

    async def get_service_logs(
        self,
        name: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Read or follow a replica's logs."""
        return cast(
            "models.Output",
            await self.send(
                "GET",
                "/v1/services/{name}/logs",
                path={"name": name},
                query={
                    "replica": replica,
                    "task": task,
                    "revision": revision,
                    "tail": tail,
                    "stream": stream,
                    "follow": follow,
                    "previous": previous,
                    "encoding": encoding,
                    "project": project,
                },
            ),
        )

    async def get_service_logs_stream(
        self,
        name: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        tail: str | None = None,
        stream: str | None = None,
        follow: bool | None = None,
        previous: bool | None = None,
        encoding: str | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Read or follow a replica's logs."""
        return await self.open(
            "GET",
            "/v1/services/{name}/logs",
            path={"name": name},
            query={
                "replica": replica,
                "task": task,
                "revision": revision,
                "tail": tail,
                "stream": stream,
                "follow": follow,
                "previous": previous,
                "encoding": encoding,
                "project": project,
            },
            accept="text/event-stream",
        )

    async def list_ports_in_service(
        self,
        name: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.PageListener:
        """List the ports that something is listening on, in a replica."""
        return cast(
            "models.PageListener",
            await self.send(
                "GET",
                "/v1/services/{name}/ports",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def list_processes_in_service(
        self,
        name: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.PageProcess:
        """List the processes, in a replica."""
        return cast(
            "models.PageProcess",
            await self.send(
                "GET",
                "/v1/services/{name}/processes",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def start_process_in_service(
        self,
        name: str,
        body: models.ProcessSpec,
        *,
        idempotency_key: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Start a process, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/services/{name}/processes",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_process_in_service(
        self,
        name: str,
        process: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Read a process, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "GET",
                "/v1/services/{name}/processes/{process}",
                path={"name": name, "process": process},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def delete_process_in_service(
        self,
        name: str,
        process: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Kill a process, and forget it, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "DELETE",
                "/v1/services/{name}/processes/{process}",
                path={"name": name, "process": process},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def write_to_process_in_service(
        self,
        name: str,
        process: str,
        body: models.InputSpec,
        *,
        idempotency_key: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Write to a process's input, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/services/{name}/processes/{process}/input",
                path={"name": name, "process": process},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_process_output_in_service(
        self,
        name: str,
        process: str,
        *,
        offset: int | None = None,
        follow: bool | None = None,
        encoding: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Output:
        """Read or follow a process's output, in a replica."""
        return cast(
            "models.Output",
            await self.send(
                "GET",
                "/v1/services/{name}/processes/{process}/output",
                path={"name": name, "process": process},
                query={
                    "offset": offset,
                    "follow": follow,
                    "encoding": encoding,
                    "replica": replica,
                    "task": task,
                    "revision": revision,
                    "project": project,
                },
            ),
        )

    async def get_process_output_in_service_stream(
        self,
        name: str,
        process: str,
        *,
        offset: int | None = None,
        follow: bool | None = None,
        encoding: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> httpx.Response:
        """Read or follow a process's output, in a replica."""
        return await self.open(
            "GET",
            "/v1/services/{name}/processes/{process}/output",
            path={"name": name, "process": process},
            query={
                "offset": offset,
                "follow": follow,
                "encoding": encoding,
                "replica": replica,
                "task": task,
                "revision": revision,
                "project": project,
            },
            accept="text/event-stream",
        )

    async def resize_process_in_service(
        self,
        name: str,
        process: str,
        body: models.TerminalSize,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Resize a process's terminal, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/services/{name}/processes/{process}/resize",
                path={"name": name, "process": process},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                json=body,
            ),
        )

    async def signal_process_in_service(
        self,
        name: str,
        process: str,
        body: models.SignalSpec,
        *,
        idempotency_key: str | None = None,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Process:
        """Signal a process, in a replica."""
        return cast(
            "models.Process",
            await self.send(
                "POST",
                "/v1/services/{name}/processes/{process}/signal",
                path={"name": name, "process": process},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def recover_service(
        self,
        name: str,
        body: models.Recovery | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Bring a service's lost replicas back on other nodes."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/recover",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def restart_service(
        self,
        name: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Replace every replica."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/restart",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_revisions(self, name: str, *, project: str | None = None) -> models.PageRevision:
        """List a service's revisions."""
        return cast(
            "models.PageRevision",
            await self.send("GET", "/v1/services/{name}/revisions", path={"name": name}, query={"project": project}),
        )

    async def roll_service_back(
        self,
        name: str,
        body: models.Rollback | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Deploy an earlier revision again."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/rollback",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def scale_service(
        self,
        name: str,
        body: models.ScaleRequest,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Change how many replicas a service has."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/scale",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def end_session_in_service(
        self,
        name: str,
        session: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> None:
        """Delete a session, in a replica."""
        return cast(
            "None",
            await self.send(
                "DELETE",
                "/v1/services/{name}/sessions/{session}",
                path={"name": name, "session": session},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def start_service(
        self,
        name: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Start a service that is stopped, is idle or has failed."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/start",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def get_service_stats(
        self,
        name: str,
        *,
        replica: int | None = None,
        task: str | None = None,
        revision: int | None = None,
        project: str | None = None,
    ) -> models.Stats:
        """Measure a replica."""
        return cast(
            "models.Stats",
            await self.send(
                "GET",
                "/v1/services/{name}/stats",
                path={"name": name},
                query={"replica": replica, "task": task, "revision": revision, "project": project},
            ),
        )

    async def stop_service(
        self,
        name: str,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Service:
        """Stop a service."""
        return cast(
            "models.Service",
            await self.send(
                "POST",
                "/v1/services/{name}/stop",
                path={"name": name},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_snapshots(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageVolumeSnapshot:
        """List snapshots."""
        return cast(
            "models.PageVolumeSnapshot",
            await self.send(
                "GET",
                "/v1/snapshots",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_snapshot(self, id: str, *, project: str | None = None) -> models.VolumeSnapshot:
        """Read a snapshot."""
        return cast(
            "models.VolumeSnapshot",
            await self.send("GET", "/v1/snapshots/{id}", path={"id": id}, query={"project": project}),
        )

    async def delete_snapshot(
        self, id: str, *, wait: str | None = None, idempotency_key: str | None = None, project: str | None = None
    ) -> models.VolumeSnapshot:
        """Delete a snapshot from the store."""
        return cast(
            "models.VolumeSnapshot",
            await self.send(
                "DELETE",
                "/v1/snapshots/{id}",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key},
            ),
        )

    async def get_status(self, *, project: str | None = None) -> models.Status:
        """The installation at a glance."""
        return cast("models.Status", await self.send("GET", "/v1/status", query={"project": project}))

    async def get_history(self, *, project: str | None = None) -> models.History:
        """The queue and the nodes' capacity, minute by minute."""
        return cast("models.History", await self.send("GET", "/v1/status/history", query={"project": project}))

    async def list_templates(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageTemplate:
        """List templates."""
        return cast(
            "models.PageTemplate",
            await self.send(
                "GET",
                "/v1/templates",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_template(self, name: str, *, project: str | None = None) -> models.Template:
        """Read a template."""
        return cast(
            "models.Template",
            await self.send("GET", "/v1/templates/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_template(
        self,
        name: str,
        body: models.PutTemplateBody,
        *,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Template | models.Plan:
        """Create or update a template."""
        return cast(
            "models.Template | models.Plan",
            await self.send(
                "PUT",
                "/v1/templates/{name}",
                path={"name": name},
                query={"dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_template(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Template:
        """Delete a template."""
        return cast(
            "models.Template",
            await self.send(
                "DELETE",
                "/v1/templates/{name}",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def create_rollout(
        self,
        name: str,
        body: models.CreateRolloutBody | None = None,
        *,
        wait: str | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.RolloutPlan | models.Rollout:
        """Move a template's sandboxes to one of its revisions."""
        return cast(
            "models.RolloutPlan | models.Rollout",
            await self.send(
                "POST",
                "/v1/templates/{name}/rollout",
                path={"name": name},
                query={"wait": wait, "dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def get_usage(
        self,
        *,
        from_: str | None = None,
        to: str | None = None,
        bucket: str | None = None,
        group_by: list[str] | None = None,
        cursor: str | None = None,
        project: str | None = None,
    ) -> models.UsageReport:
        """Read usage."""
        return cast(
            "models.UsageReport",
            await self.send(
                "GET",
                "/v1/usage",
                query={
                    "from": from_,
                    "to": to,
                    "bucket": bucket,
                    "group_by": group_by,
                    "cursor": cursor,
                    "project": project,
                },
            ),
        )

    async def list_volumes(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        resource: str | None = None,
        all: bool | None = None,
        project: str | None = None,
    ) -> models.PageVolume:
        """List volumes."""
        return cast(
            "models.PageVolume",
            await self.send(
                "GET",
                "/v1/volumes",
                query={
                    "limit": limit,
                    "cursor": cursor,
                    "state": state,
                    "resource": resource,
                    "all": all,
                    "project": project,
                },
            ),
        )

    async def get_volume(self, id: str, *, project: str | None = None) -> models.Volume:
        """Read a volume."""
        return cast(
            "models.Volume", await self.send("GET", "/v1/volumes/{id}", path={"id": id}, query={"project": project})
        )

    async def delete_volume(
        self,
        id: str,
        *,
        wait: str | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Volume:
        """Delete a volume, with its files."""
        return cast(
            "models.Volume",
            await self.send(
                "DELETE",
                "/v1/volumes/{id}",
                path={"id": id},
                query={"wait": wait, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )

    async def list_volume_snapshots(
        self,
        id: str,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        project: str | None = None,
    ) -> models.PageVolumeSnapshot:
        """List a volume's snapshots."""
        return cast(
            "models.PageVolumeSnapshot",
            await self.send(
                "GET",
                "/v1/volumes/{id}/snapshots",
                path={"id": id},
                query={"limit": limit, "cursor": cursor, "state": state, "project": project},
            ),
        )

    async def create_snapshot(
        self,
        id: str,
        body: models.CreateSnapshotBody | None = None,
        *,
        wait: str | None = None,
        attempts: int | None = None,
        idempotency_key: str | None = None,
        project: str | None = None,
    ) -> models.VolumeSnapshot:
        """Take a snapshot of one volume."""
        return cast(
            "models.VolumeSnapshot",
            await self.send(
                "POST",
                "/v1/volumes/{id}/snapshots",
                path={"id": id},
                query={"wait": wait, "attempts": attempts, "project": project},
                header={"Idempotency-Key": idempotency_key},
                json=body,
            ),
        )

    async def list_webhooks(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        state: str | None = None,
        label: list[str] | None = None,
        project: str | None = None,
    ) -> models.PageWebhook:
        """List webhooks."""
        return cast(
            "models.PageWebhook",
            await self.send(
                "GET",
                "/v1/webhooks",
                query={"limit": limit, "cursor": cursor, "state": state, "label": label, "project": project},
            ),
        )

    async def get_webhook(self, name: str, *, project: str | None = None) -> models.Webhook:
        """Read a webhook."""
        return cast(
            "models.Webhook",
            await self.send("GET", "/v1/webhooks/{name}", path={"name": name}, query={"project": project}),
        )

    async def put_webhook(
        self,
        name: str,
        body: models.PutWebhookBody,
        *,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
        if_match: str | None = None,
        project: str | None = None,
    ) -> models.Webhook | models.Plan:
        """Create or update a webhook for the whole project."""
        return cast(
            "models.Webhook | models.Plan",
            await self.send(
                "PUT",
                "/v1/webhooks/{name}",
                path={"name": name},
                query={"dry_run": dry_run, "project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
                json=body,
            ),
        )

    async def delete_webhook(
        self, name: str, *, idempotency_key: str | None = None, if_match: str | None = None, project: str | None = None
    ) -> models.Webhook:
        """Delete a webhook."""
        return cast(
            "models.Webhook",
            await self.send(
                "DELETE",
                "/v1/webhooks/{name}",
                path={"name": name},
                query={"project": project},
                header={"Idempotency-Key": idempotency_key, "If-Match": if_match},
            ),
        )
