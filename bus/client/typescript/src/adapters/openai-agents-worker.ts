import { type FunctionTool, getGlobalTraceProvider, NoopTrace, RunContext, setCurrentSpan, withTrace } from "@openai/agents";

import { findInexactNumber, stringifyJson } from "../json.ts";
import { OutcomeUnknownError, type WorkerTool } from "../tool.ts";
import type { GuardOptions } from "./toolbox.ts";

/** Returns a worker tool that calls the function of `tool`. */
export function buildWorkerTool<Context>(tool: FunctionTool<Context>, options: GuardOptions): WorkerTool {
  const { name, description, parameters, timeoutMs } = tool;
  return {
    name,
    description,
    inputSchema: parameters,
    async execute(args, job) {
      const input = stringifyJson(args);
      const roundingError = findInexactNumber(JSON.parse(input)); // The SDK decodes input in the same way.
      if (roundingError) throw roundingError;
      const context = new RunContext(options.getContext?.(job) as Context);
      const toolCall = { type: "function_call", callId: job.operation, name, arguments: input } as const;
      // By default, invoke converts a timeout or an exception to an ordinary output. This timer fires before the SDK's, and the SDK
      // reports an exception to the current span.
      const timeout = timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs);
      let hasFailed = false;
      const output = await withTrace(new NoopTrace(), () => {
        const span = getGlobalTraceProvider().createSpan({ data: { type: "custom", name, data: {} }, disabled: true });
        span.setError = () => void (hasFailed = true);
        setCurrentSpan(span);
        return tool.invoke(context, input, { toolCall, signal: job.signal });
      }).finally(() => {
        if (timeout?.aborted) throw new OutcomeUnknownError(`tool ${name} exceeded its timeoutMs of ${timeoutMs}`);
      });
      if (hasFailed) throw new Error(typeof output === "string" ? output : stringifyJson(output));
      return output;
    },
  };
}
