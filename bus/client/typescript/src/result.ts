import type { Operation } from "./api.ts";
import { stringifyJson } from "./json.ts";

/** The members of an MCP tool result that this package reads. */
interface ToolResult {
  content?: { type: string; text?: string; resource?: { text?: string } }[];
  structuredContent?: unknown;
}

/** Returns the text of the result of `operation`, or undefined if it has no result. Binary content is replaced with a notice. */
export function getResultText(operation: Operation): string | undefined {
  const result = operation.result as ToolResult | undefined;
  if (!result) return undefined;
  if (!result.content?.length) return result.structuredContent === undefined ? "" : stringifyJson(result.structuredContent);
  return result.content
    .map(
      (item) =>
        item.text ?? item.resource?.text ?? (item.type === "resource_link" ? stringifyJson(item) : `[${item.type} content omitted]`),
    )
    .join("\n");
}

/** Returns the `structuredContent` of the result of `operation`, if it has any. */
export function getStructuredResult(operation: Operation): unknown {
  return (operation.result as ToolResult | undefined)?.structuredContent;
}
