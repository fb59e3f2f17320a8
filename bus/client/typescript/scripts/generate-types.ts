// Prints src/api.ts: the types of the schemas in docs/openapi.json that the package uses.
import { readFile } from "node:fs/promises";

import { compile } from "json-schema-to-typescript";

const ROOT_SCHEMA_NAMES = [
  "ApproveRequest",
  "ApproveResponse",
  "DenyRequest",
  "Inbox",
  "Intent",
  "Operation",
  "OperationEvent",
  "Refusal",
  "Resolution",
  "Revocation",
  "TokenExchangeRequest",
  "TokenResponse",
  "ToolStatusList",
  "WorkerBatch",
  "WorkerCompletion",
  "WorkerPoll",
  "WorkerRegistration",
  "WorkerSession",
];

const text = await readFile(new URL("../../../../docs/openapi.json", import.meta.url), "utf8");
// The generator would type a schema that has only a description as an object. It permits any JSON value.
const { components } = JSON.parse(text, (key, value: object | null) =>
  key !== "properties" && value?.constructor === Object && Object.keys(value).join() === "description"
    ? { ...value, tsType: "unknown" }
    : value,
) as { components: { schemas: Record<string, { title?: string }> } };
// Without a title, an enumeration is repeated at each use.
for (const [name, schema] of Object.entries(components.schemas)) schema.title = name;
const properties = Object.fromEntries(ROOT_SCHEMA_NAMES.map((name) => [name, { $ref: `#/components/schemas/${name}` }]));

process.stdout.write(
  await compile({ type: "object", properties, components }, "Schemas", {
    additionalProperties: false,
    bannerComment: "// Code generated from docs/openapi.json by make generate. DO NOT EDIT.",
  }),
);
