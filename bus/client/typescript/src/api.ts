// Code generated from docs/openapi.json by make generate. DO NOT EDIT.

export type Reason =
  | "identity_required"
  | "request_incomplete"
  | "invalid_arguments"
  | "unknown_tool"
  | "insufficient_scope"
  | "grant_invalid"
  | "paused"
  | "idempotency_conflict"
  | "already_done"
  | "once_held"
  | "unseen_effect"
  | "contract_changed"
  | "tool_unavailable"
  | "login_required"
  | "account_changed"
  | "object_not_authorized"
  | "lookup_failed"
  | "handle_invalid"
  | "invalid_state"
  | "version_conflict"
  | "object_busy"
  | "object_leased"
  | "lease_expired"
  | "policy_denied"
  | "budget_exhausted"
  | "quota_exceeded"
  | "approval_required"
  | "approval_denied"
  | "approval_expired"
  | "approval_invalid"
  | "approval_edited"
  | "cancelled"
  | "deadline_passed"
  | "upstream_unavailable"
  | "upstream_refused"
  | "no_answer"
  | "executor_lost"
  | "tool_error"
  | "step_failed"
  | "step_unknown"
  | "result_withheld"
  | "erased"
  | "reconciled"
  | "resolved"
  | "restored"
  | "overloaded"
  | "not_found"
  | "not_permitted"
  | "invalid_request"
  | "log_damaged"
  | "audit_unavailable";
export type State =
  | "pending"
  | "awaiting_approval"
  | "not_started"
  | "started"
  | "committed"
  | "failed"
  | "response_lost"
  | "outcome_unknown"
  | "compensated";
export type ToolStatus = "pinned" | "new" | "changed" | "gone" | "unlisted" | "faulty";

export interface Schemas {
  ApproveRequest?: ApproveRequest;
  ApproveResponse?: ApproveResponse;
  DenyRequest?: DenyRequest;
  Inbox?: Inbox;
  Intent?: Intent;
  Operation?: Operation;
  OperationEvent?: OperationEvent;
  Refusal?: Refusal;
  Resolution?: Resolution;
  Revocation?: Revocation;
  TokenExchangeRequest?: TokenExchangeRequest;
  TokenResponse?: TokenResponse;
  ToolStatusList?: ToolStatusList;
  WorkerBatch?: WorkerBatch;
  WorkerCompletion?: WorkerCompletion;
  WorkerPoll?: WorkerPoll;
  WorkerRegistration?: WorkerRegistration;
  WorkerSession?: WorkerSession;
}
export interface ApproveRequest {
  /**
   * Any JSON value. Numbers keep every digit.
   */
  args?: unknown;
  message?: string;
  note?: string;
  passkey?: PasskeySignature;
  standing?: StandingApprovalRequest;
}
export interface PasskeySignature {
  authenticator_data: string;
  client_data: string;
  credential_id: string;
  expires?: string;
  nonce: string;
  salt: string;
  signature: string;
}
export interface StandingApprovalRequest {
  actors?: string[];
  for: string;
  include?: string[];
  objects?: string[];
  passkey?: PasskeySignature;
  skip_waiting?: boolean;
  subject?: string;
  tenant?: string;
  tools?: string[];
  uses?: number;
  when?: string;
}
export interface ApproveResponse {
  alarm?: boolean;
  approval?: Approval;
  compensation?: string;
  detail?: string;
  differs?: string[];
  dry_run?: boolean;
  earlier?: string;
  edited?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  edited_args?: unknown;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  error?: unknown;
  expires?: string;
  fence?: number;
  id: string;
  login_url?: string;
  message?: string;
  next?: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  object?: unknown;
  reason: Reason | "";
  replayed?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  result?: unknown;
  retry_at?: string;
  run?: string;
  since?: EffectRef[];
  standing?: StandingApprovalInfo;
  state: State;
  steps?: StepStatus[];
  successor?: string;
  tool: string;
  unseen?: Operation[];
  version?: number;
}
export interface Approval {
  exceeded_quotas?: QuotaCharge[];
  expires?: string;
  needs?: Quorum[];
  used?: string;
  votes?: Vote[];
}
export interface QuotaCharge {
  amount: string;
  max: string;
  name: string;
  retry_at?: string;
  used?: string;
  window: string;
}
export interface Quorum {
  count: number;
  issuer?: string;
  passkey?: boolean;
  role?: string;
  self?: boolean;
  subjects?: string[];
}
export interface Vote {
  at: string;
  channel?: string;
  channel_host?: string;
  issuer?: string;
  passkey?: string;
  roles?: string[];
  subject: string;
  void?: string;
}
export interface EffectRef {
  id: string;
  tool: string;
}
export interface StandingApprovalInfo {
  actors?: string[];
  by: Vote;
  expires: string;
  id: string;
  include?: string[];
  objects?: string[];
  releases?: Operation[];
  skip_waiting?: boolean;
  subject?: string;
  tenant: string;
  tools: string[];
  used: number;
  uses: number;
  when?: string;
}
export interface Operation {
  alarm?: boolean;
  compensation?: string;
  detail?: string;
  differs?: string[];
  dry_run?: boolean;
  earlier?: string;
  edited?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  edited_args?: unknown;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  error?: unknown;
  expires?: string;
  fence?: number;
  id: string;
  login_url?: string;
  message?: string;
  next?: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  object?: unknown;
  reason: Reason | "";
  replayed?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  result?: unknown;
  retry_at?: string;
  run?: string;
  since?: EffectRef[];
  state: State;
  steps?: StepStatus[];
  successor?: string;
  tool: string;
  unseen?: Operation[];
  version?: number;
}
export interface StepStatus {
  compensation?: Progress;
  detail?: string;
  message?: string;
  name: string;
  operation?: string;
  reason?: Reason;
  state: State;
  tool: string;
}
export interface Progress {
  detail?: string;
  operation?: string;
  reason?: Reason;
  state: State;
}
export interface DenyRequest {
  message?: string;
  note?: string;
}
export interface Inbox {
  next?: string;
  operations: Inspection[];
  total: number;
  version: string;
}
export interface Inspection {
  alarm?: boolean;
  approval?: Approval;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  args?: unknown;
  argument_sources?: ArgumentSource[];
  caller?: Principal;
  caller_gone?: boolean;
  compensation?: string;
  compensation_progress?: Progress;
  cost?: Amount[];
  created?: string;
  denied?: DuplicateOperation;
  detail?: string;
  differs?: string[];
  dry_run?: boolean;
  earlier?: string;
  edited?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  edited_args?: unknown;
  effect?: boolean;
  erased?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  error?: unknown;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  evidence?: unknown;
  expires?: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  facts?: unknown;
  fence?: number;
  id: string;
  identical?: DuplicateOperation;
  justification?: string;
  key?: string;
  login_url?: string;
  message?: string;
  next?: string;
  notes?: Note[];
  /**
   * Any JSON value. Numbers keep every digit.
   */
  object?: unknown;
  plan?: string;
  previous_content?: PreviousContent;
  quotas?: QuotaCharge[];
  reason: Reason | "";
  replayed?: boolean;
  restores_redacted?: boolean;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  result?: unknown;
  retry_at?: string;
  revision?: string;
  rule?: string;
  run?: string;
  since?: EffectRef[];
  state: State;
  steps?: StepStatus[];
  successor?: string;
  tool: string;
  unseen?: Operation[];
  updated?: string;
  upstream?: string;
  version?: number;
}
export interface ArgumentSource {
  at: string;
  operation: string;
  path: string;
  text: string;
  tool: string;
  upstream?: string;
}
export interface Principal {
  actor?: string;
  channel?: string;
  channel_host?: string;
  client?: string;
  delegated?: boolean;
  delegators?: string[];
  expires?: string;
  grant?: string;
  host?: string;
  issued?: string;
  issuer?: string;
  person?: boolean;
  roles?: string[];
  scopes?: string[];
  subject?: string;
  tenant: string;
  upstreams?: string[];
  workload?: string;
}
export interface Amount {
  budget: string;
  value: string;
}
export interface DuplicateOperation {
  at: string;
  detail?: string;
  id: string;
  state: State;
}
export interface Note {
  at: string;
  by: string;
  text: string;
}
export interface PreviousContent {
  at: string;
  operation: string;
  text: string;
  tool: string;
  upstream?: string;
}
export interface Intent {
  approval?: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  args?: unknown;
  baggage?: string;
  correlation?: string;
  dry_run?: boolean;
  expect?: number;
  fence?: number;
  justification?: string;
  key?: string;
  lease?: string;
  plan?: Plan;
  run?: string;
  seen?: string[];
  tool?: string;
  traceparent?: string;
  tracestate?: string;
  turn?: string;
}
export interface Plan {
  approve?: boolean;
  compensate?: boolean;
  deadline?: string;
  parallel?: number;
  steps: Step[];
}
export interface Step {
  after?: string[];
  /**
   * Any JSON value. Numbers keep every digit.
   */
  args?: unknown;
  computed?: {
    [k: string]: string;
  };
  expect?: number;
  name: string;
  tool: string;
}
export interface OperationEvent {
  actor?: string;
  correlation?: string;
  cursor: string;
  key?: string;
  message?: string;
  operation: string;
  reason?: Reason;
  run?: string;
  state: State;
  subject: string;
  successor?: string;
  time: string;
  tool: string;
}
export interface Refusal {
  detail: string;
  reason: Reason;
  retry_after_ms?: number;
}
export interface Resolution {
  as: State;
  note?: string;
  passkey?: PasskeySignature;
}
export interface Revocation {
  grant: string;
  in_flight: Operation[];
  in_flight_total: number;
  revoked: string;
}
export interface TokenExchangeRequest {
  /**
   * The name of the agent that will use the new token. Required without actor_token.
   */
  actor?: string;
  /**
   * An agent's token, whose actor is used as actor.
   */
  actor_token?: string;
  actor_token_type?: "urn:ietf:params:oauth:token-type:access_token" | "urn:ietf:params:oauth:token-type:jwt";
  /**
   * writ's URL. Repeat the parameter for each item.
   */
  audience?: string[];
  /**
   * The budgets, each written NAME=AMOUNT. Repeat the parameter for each item.
   */
  budget?: string[];
  /**
   * Ignored.
   */
  client_id?: string;
  /**
   * The number of further delegation levels.
   */
  depth?: number;
  grant_type: "urn:ietf:params:oauth:grant-type:token-exchange";
  /**
   * An idempotency key. The same key and terms get the same grant and budgets.
   */
  key?: string;
  /**
   * The maximum number of calls.
   */
  max_calls?: number;
  /**
   * The allowed objects, each written type:id. Repeat the parameter for each item.
   */
  object?: string[];
  /**
   * The purpose, for the audit.
   */
  purpose?: string;
  requested_token_type?: "urn:ietf:params:oauth:token-type:access_token" | "urn:ietf:params:oauth:token-type:jwt";
  /**
   * writ's URL. Repeat the parameter for each item.
   */
  resource?: string[];
  /**
   * The scopes, separated by spaces.
   */
  scope?: string;
  /**
   * The subject on whose behalf a workload requests the token.
   */
  subject?: string;
  /**
   * The delegator's token.
   */
  subject_token: string;
  subject_token_type: "urn:ietf:params:oauth:token-type:access_token" | "urn:ietf:params:oauth:token-type:jwt";
  /**
   * The tool names or patterns, separated by spaces or commas.
   */
  tools?: string;
  /**
   * The token's lifetime, such as 10m.
   */
  ttl?: string;
  /**
   * A CEL expression that each call must satisfy.
   */
  when?: string;
}
export interface TokenResponse {
  access_token: string;
  expires: string;
  expires_in: number;
  grant: string;
  issued_token_type: string;
  scope?: string;
  token_type: string;
}
export interface ToolStatusList {
  tools: Tool[];
}
export interface Tool {
  /**
   * Any JSON value. Numbers keep every digit.
   */
  definition?: unknown;
  description?: string;
  effect: boolean;
  fault?: string;
  hidden_characters?: string[];
  instructions?: boolean;
  name: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  offered?: unknown;
  pin?: Pin;
  revision?: string;
  sensitive?: boolean;
  status: ToolStatus;
  upstream: string;
}
export interface Pin {
  name: string;
  revision: string;
  upstream: string;
}
export interface WorkerBatch {
  cancel?: string[];
  cursor: number;
  jobs?: WorkerJob[];
}
export interface WorkerJob {
  /**
   * Any JSON value. Numbers keep every digit.
   */
  args: unknown;
  baggage?: string;
  caller: WorkerCaller;
  deadline: string;
  expect?: string;
  fence?: number;
  id: string;
  operation: string;
  tool: string;
  traceparent?: string;
  tracestate?: string;
}
export interface WorkerCaller {
  actor?: string;
  delegators?: string[];
  subject: string;
  tenant: string;
  workload?: string;
}
export interface WorkerCompletion {
  results: WorkerResult[];
  session: string;
}
export interface WorkerResult {
  error?: string;
  id: string;
  /**
   * Any JSON value. Numbers keep every digit.
   */
  result?: unknown;
  too_large?: boolean;
}
export interface WorkerPoll {
  cursor?: number;
  draining?: boolean;
  session: string;
}
export interface WorkerRegistration {
  concurrency?: number;
  /**
   * Items: Any JSON value. Numbers keep every digit.
   */
  tools: unknown[];
  upstream: string;
}
export interface WorkerSession {
  session: string;
  withheld?: string[];
}
