"""The types of writ's HTTP API. Generated from docs/openapi.json by `make generate`; do not edit."""

from typing import Any, Literal, NotRequired, TypedDict


class Amount(TypedDict):
    budget: str
    value: str


class Approval(TypedDict):
    exceeded_quotas: NotRequired["list[QuotaCharge]"]
    expires: NotRequired[str]
    needs: NotRequired["list[Quorum]"]
    used: NotRequired[str]
    votes: NotRequired["list[Vote]"]


class ApproveResponse(TypedDict):
    alarm: NotRequired[bool]
    approval: NotRequired["Approval"]
    compensation: NotRequired[str]
    detail: NotRequired[str]
    differs: NotRequired[list[str]]
    dry_run: NotRequired[bool]
    earlier: NotRequired[str]
    edited: NotRequired[bool]
    edited_args: NotRequired[Any]
    error: NotRequired[Any]
    expires: NotRequired[str]
    fence: NotRequired[int]
    id: str
    login_url: NotRequired[str]
    message: NotRequired[str]
    next: NotRequired[str]
    object: NotRequired[Any]
    reason: "Reason | Literal['']"
    replayed: NotRequired[bool]
    result: NotRequired[Any]
    retry_at: NotRequired[str]
    run: NotRequired[str]
    since: NotRequired["list[EffectRef]"]
    standing: NotRequired["StandingApprovalInfo"]
    state: "State"
    steps: NotRequired["list[StepStatus]"]
    successor: NotRequired[str]
    tool: str
    unseen: NotRequired["list[Operation]"]
    version: NotRequired[int]


class ArgumentSource(TypedDict):
    at: str
    operation: str
    path: str
    text: str
    tool: str
    upstream: NotRequired[str]


class DuplicateOperation(TypedDict):
    at: str
    detail: NotRequired[str]
    id: str
    state: "State"


class EffectRef(TypedDict):
    id: str
    tool: str


class Inbox(TypedDict):
    next: NotRequired[str]
    operations: "list[Inspection]"
    total: int
    version: str


class Inspection(TypedDict):
    alarm: NotRequired[bool]
    approval: NotRequired["Approval"]
    args: NotRequired[Any]
    argument_sources: NotRequired["list[ArgumentSource]"]
    caller: NotRequired["Principal"]
    caller_gone: NotRequired[bool]
    compensation: NotRequired[str]
    compensation_progress: NotRequired["Progress"]
    cost: NotRequired["list[Amount]"]
    created: NotRequired[str]
    denied: NotRequired["DuplicateOperation"]
    detail: NotRequired[str]
    differs: NotRequired[list[str]]
    dry_run: NotRequired[bool]
    earlier: NotRequired[str]
    edited: NotRequired[bool]
    edited_args: NotRequired[Any]
    effect: NotRequired[bool]
    erased: NotRequired[bool]
    error: NotRequired[Any]
    evidence: NotRequired[Any]
    expires: NotRequired[str]
    facts: NotRequired[Any]
    fence: NotRequired[int]
    id: str
    identical: NotRequired["DuplicateOperation"]
    justification: NotRequired[str]
    key: NotRequired[str]
    login_url: NotRequired[str]
    message: NotRequired[str]
    next: NotRequired[str]
    notes: NotRequired["list[Note]"]
    object: NotRequired[Any]
    plan: NotRequired[str]
    previous_content: NotRequired["PreviousContent"]
    quotas: NotRequired["list[QuotaCharge]"]
    reason: "Reason | Literal['']"
    replayed: NotRequired[bool]
    restores_redacted: NotRequired[bool]
    result: NotRequired[Any]
    retry_at: NotRequired[str]
    revision: NotRequired[str]
    rule: NotRequired[str]
    run: NotRequired[str]
    since: NotRequired["list[EffectRef]"]
    state: "State"
    steps: NotRequired["list[StepStatus]"]
    successor: NotRequired[str]
    tool: str
    unseen: NotRequired["list[Operation]"]
    updated: NotRequired[str]
    upstream: NotRequired[str]
    version: NotRequired[int]


class Intent(TypedDict):
    approval: NotRequired[str]
    args: NotRequired[Any]
    baggage: NotRequired[str]
    correlation: NotRequired[str]
    dry_run: NotRequired[bool]
    expect: NotRequired[int]
    fence: NotRequired[int]
    justification: NotRequired[str]
    key: NotRequired[str]
    lease: NotRequired[str]
    plan: NotRequired["Plan"]
    run: NotRequired[str]
    seen: NotRequired[list[str]]
    tool: NotRequired[str]
    traceparent: NotRequired[str]
    tracestate: NotRequired[str]
    turn: NotRequired[str]


class Note(TypedDict):
    at: str
    by: str
    text: str


class Operation(TypedDict):
    alarm: NotRequired[bool]
    compensation: NotRequired[str]
    detail: NotRequired[str]
    differs: NotRequired[list[str]]
    dry_run: NotRequired[bool]
    earlier: NotRequired[str]
    edited: NotRequired[bool]
    edited_args: NotRequired[Any]
    error: NotRequired[Any]
    expires: NotRequired[str]
    fence: NotRequired[int]
    id: str
    login_url: NotRequired[str]
    message: NotRequired[str]
    next: NotRequired[str]
    object: NotRequired[Any]
    reason: "Reason | Literal['']"
    replayed: NotRequired[bool]
    result: NotRequired[Any]
    retry_at: NotRequired[str]
    run: NotRequired[str]
    since: NotRequired["list[EffectRef]"]
    state: "State"
    steps: NotRequired["list[StepStatus]"]
    successor: NotRequired[str]
    tool: str
    unseen: NotRequired["list[Operation]"]
    version: NotRequired[int]


class OperationEvent(TypedDict):
    actor: NotRequired[str]
    correlation: NotRequired[str]
    cursor: str
    key: NotRequired[str]
    message: NotRequired[str]
    operation: str
    reason: NotRequired["Reason"]
    run: NotRequired[str]
    state: "State"
    subject: str
    successor: NotRequired[str]
    time: str
    tool: str


class Pin(TypedDict):
    name: str
    revision: str
    upstream: str


class Plan(TypedDict):
    approve: NotRequired[bool]
    compensate: NotRequired[bool]
    deadline: NotRequired[str]
    parallel: NotRequired[int]
    steps: "list[Step]"


class PreviousContent(TypedDict):
    at: str
    operation: str
    text: str
    tool: str
    upstream: NotRequired[str]


class Principal(TypedDict):
    actor: NotRequired[str]
    channel: NotRequired[str]
    channel_host: NotRequired[str]
    client: NotRequired[str]
    delegated: NotRequired[bool]
    delegators: NotRequired[list[str]]
    expires: NotRequired[str]
    grant: NotRequired[str]
    host: NotRequired[str]
    issued: NotRequired[str]
    issuer: NotRequired[str]
    person: NotRequired[bool]
    roles: NotRequired[list[str]]
    scopes: NotRequired[list[str]]
    subject: NotRequired[str]
    tenant: str
    upstreams: NotRequired[list[str]]
    workload: NotRequired[str]


class Progress(TypedDict):
    detail: NotRequired[str]
    operation: NotRequired[str]
    reason: NotRequired["Reason"]
    state: "State"


class Quorum(TypedDict):
    count: int
    issuer: NotRequired[str]
    passkey: NotRequired[bool]
    role: NotRequired[str]
    self: NotRequired[bool]
    subjects: NotRequired[list[str]]


class QuotaCharge(TypedDict):
    amount: str
    max: str
    name: str
    retry_at: NotRequired[str]
    used: NotRequired[str]
    window: str


type Reason = Literal[
    "identity_required",
    "request_incomplete",
    "invalid_arguments",
    "unknown_tool",
    "insufficient_scope",
    "grant_invalid",
    "paused",
    "idempotency_conflict",
    "already_done",
    "once_held",
    "unseen_effect",
    "contract_changed",
    "tool_unavailable",
    "login_required",
    "account_changed",
    "object_not_authorized",
    "lookup_failed",
    "handle_invalid",
    "invalid_state",
    "version_conflict",
    "object_busy",
    "object_leased",
    "lease_expired",
    "policy_denied",
    "budget_exhausted",
    "quota_exceeded",
    "approval_required",
    "approval_denied",
    "approval_expired",
    "approval_invalid",
    "approval_edited",
    "cancelled",
    "deadline_passed",
    "upstream_unavailable",
    "upstream_refused",
    "no_answer",
    "executor_lost",
    "tool_error",
    "step_failed",
    "step_unknown",
    "result_withheld",
    "erased",
    "reconciled",
    "resolved",
    "restored",
    "overloaded",
    "not_found",
    "not_permitted",
    "invalid_request",
    "log_damaged",
    "audit_unavailable",
]


class Revocation(TypedDict):
    grant: str
    in_flight: "list[Operation]"
    in_flight_total: int
    revoked: str


class StandingApprovalInfo(TypedDict):
    actors: NotRequired[list[str]]
    by: "Vote"
    expires: str
    id: str
    include: NotRequired[list[str]]
    objects: NotRequired[list[str]]
    releases: NotRequired["list[Operation]"]
    skip_waiting: NotRequired[bool]
    subject: NotRequired[str]
    tenant: str
    tools: list[str]
    used: int
    uses: int
    when: NotRequired[str]


type State = Literal[
    "pending", "awaiting_approval", "not_started", "started", "committed", "failed", "response_lost", "outcome_unknown", "compensated"
]


class Step(TypedDict):
    after: NotRequired[list[str]]
    args: NotRequired[Any]
    computed: NotRequired[dict[str, str]]
    expect: NotRequired[int]
    name: str
    tool: str


class StepStatus(TypedDict):
    compensation: NotRequired["Progress"]
    detail: NotRequired[str]
    message: NotRequired[str]
    name: str
    operation: NotRequired[str]
    reason: NotRequired["Reason"]
    state: "State"
    tool: str


class TokenResponse(TypedDict):
    access_token: str
    expires: str
    expires_in: int
    grant: str
    issued_token_type: str
    scope: NotRequired[str]
    token_type: str


class Tool(TypedDict):
    definition: NotRequired[Any]
    description: NotRequired[str]
    effect: bool
    fault: NotRequired[str]
    hidden_characters: NotRequired[list[str]]
    instructions: NotRequired[bool]
    name: str
    offered: NotRequired[Any]
    pin: NotRequired["Pin"]
    revision: NotRequired[str]
    sensitive: NotRequired[bool]
    status: "ToolStatus"
    upstream: str


type ToolStatus = Literal["pinned", "new", "changed", "gone", "unlisted", "faulty"]


class ToolStatusList(TypedDict):
    tools: "list[Tool]"


class Vote(TypedDict):
    at: str
    channel: NotRequired[str]
    channel_host: NotRequired[str]
    issuer: NotRequired[str]
    passkey: NotRequired[str]
    roles: NotRequired[list[str]]
    subject: str
    void: NotRequired[str]


class WorkerBatch(TypedDict):
    cancel: NotRequired[list[str]]
    cursor: int
    jobs: NotRequired["list[WorkerJob]"]


class WorkerCaller(TypedDict):
    actor: NotRequired[str]
    delegators: NotRequired[list[str]]
    subject: str
    tenant: str
    workload: NotRequired[str]


class WorkerJob(TypedDict):
    args: Any
    baggage: NotRequired[str]
    caller: "WorkerCaller"
    deadline: str
    expect: NotRequired[str]
    fence: NotRequired[int]
    id: str
    operation: str
    tool: str
    traceparent: NotRequired[str]
    tracestate: NotRequired[str]


class WorkerRegistration(TypedDict):
    concurrency: NotRequired[int]
    tools: list[Any]
    upstream: str


class WorkerResult(TypedDict):
    error: NotRequired[str]
    id: str
    result: NotRequired[Any]
    too_large: NotRequired[bool]


class WorkerSession(TypedDict):
    session: str
    withheld: NotRequired[list[str]]
