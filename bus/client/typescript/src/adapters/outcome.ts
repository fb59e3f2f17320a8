import type { Operation } from "../api.ts";
import { isUnsettled } from "../client.ts";
import { stringifyJson } from "../json.ts";
import { getResultText } from "../result.ts";

/** The last line of a tool output. It lists the operations whose outcomes the output contains. */
const TRAILER_PATTERN = /^\[writ operations: ([\w ]+)\]$/;

/** Returns the tool output that tells a model the outcome of `operation`. */
export function formatOutcome(operation: Operation): string {
  const isPlainResult =
    operation.state === "committed" &&
    !operation.reason &&
    !operation.next &&
    !operation.replayed &&
    !operation.message &&
    !operation.edited;
  const text = isPlainResult ? (getResultText(operation) ?? "") : stringifyJson(summarizeOperation(operation));
  // An unsettled effect stays unseen, so that it continues to block other calls of its tool.
  const ids = [...(operation.unseen ?? []), operation].filter((item) => item.id && !isUnsettled(item)).map((item) => item.id);
  return ids.length === 0 ? text : `${text}\n[writ operations: ${ids.join(" ")}]`;
}

/** Returns the IDs in the trailer of a tool output that `formatOutcome` produced. */
export function parseSeenIds(output: string): string[] {
  return TRAILER_PATTERN.exec(output.slice(output.lastIndexOf("\n") + 1))?.[1]?.split(" ") ?? [];
}

function summarizeOperation(operation: Operation): object {
  const { state, reason, detail, next, message, edited_args, error, object, retry_at } = operation;
  return {
    state,
    reason: reason || undefined,
    detail,
    note: operation.replayed ? "This call was already recorded, so it was not run a second time." : undefined,
    approver_message: message,
    edited_args,
    result: getResultText(operation),
    error,
    object,
    retry_at,
    earlier_calls: operation.unseen?.map(summarizeOperation),
    next,
  };
}
