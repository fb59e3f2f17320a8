declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

/** Like `JSON.parse`, but an integer outside the safe range of `number` becomes a `bigint`. */
export function parseJson(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) =>
    isUnsafeInteger(value) && /^-?\d+$/.test(context?.source ?? "") ? BigInt(context?.source ?? "") : value,
  );
}

/** Like `JSON.stringify`, but a `bigint` is written as a number with all of its digits. */
export function stringifyJson(value: unknown): string {
  return JSON.stringify(value, (_key, member: unknown) => (typeof member === "bigint" ? JSON.rawJSON(member.toString()) : member));
}

/** Returns the error for the first `number` in `value` that may have been rounded or that JSON cannot represent, if there is one. */
export function findInexactNumber(value: unknown): RangeError | undefined {
  let error: RangeError | undefined;
  JSON.stringify(value, (key, member: unknown) => {
    if (typeof member === "number" && (isUnsafeInteger(member) || !Number.isFinite(member))) {
      error ??= new RangeError(
        `${JSON.stringify(key)} is ${member}, which may have been rounded: expected a number of magnitude at most ${Number.MAX_SAFE_INTEGER}, a bigint or a string`,
      );
    }
    return typeof member === "bigint" ? null : member;
  });
  return error;
}

function isUnsafeInteger(value: unknown): boolean {
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}

export function isJsonObject(value: unknown): boolean {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
