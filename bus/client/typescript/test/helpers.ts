import { setTimeout as sleep } from "node:timers/promises";

const WAIT_TIMEOUT_MS = 180_000;

/** Returns the first truthy value of `getValue`. */
export async function waitUntil<T>(getValue: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + WAIT_TIMEOUT_MS; Date.now() < deadline; await sleep(100)) {
    const value = await getValue();
    if (value) return value;
  }
  throw new Error(`no truthy value within ${WAIT_TIMEOUT_MS} ms from ${String(getValue)}`);
}
