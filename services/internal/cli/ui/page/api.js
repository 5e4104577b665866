// @ts-check
// The types of the server's responses, and the functions that call the server.

/**
 * @typedef {number | bigint} Integer
 * @typedef {{count: Integer, per_second: number}} Amount
 * @typedef {Amount & {topic?: string, table?: string, route?: string, sink?: string, destination?: string, reason?: string}} Counter
 * @typedef {{reason: string, detail: string, mend: string}} Halt
 * @typedef {{topic: string, partition: number, owner: string, open: boolean, drained: boolean, halt: Halt | null,
 *   offset: Integer | null, lag_records: Integer | null, lag_seconds: number | null, rebuild_until: Integer | null}} Partition
 * @typedef {{at: number, records: Integer, seconds: number}} Point
 * @typedef {{time: string, pipeline: string, state: string, paused_since: string | null, partitions: Partition[],
 *   lag_records: Integer, lag_seconds: number, history: Point[], routes: string[], has_dead_letters: boolean,
 *   sources: Counter[], outputs: Counter[], unrouted: Counter[], dead_letters: Counter[], controls: Counter[],
 *   replicas: {service: string, address: string, error: string}[],
 *   problems: {service: string, address: string, detail: string}[]}} State
 * @typedef {{partition: number, offset: string}} Position
 * @typedef {{sink: string, topic: string, index?: string, key?: string, value?: string,
 *   headers: Record<string, string>, ttl?: string, keep_columns: string[]}} Output
 */

/**
 * Returns the URL of an API path. It leaves out any user name and password in the page's own URL, because fetch
 * refuses a URL with credentials.
 * @param {string} path
 */
export function url(path) {
  return new URL(`api/${path}`, location.origin + location.pathname);
}

/**
 * Sends a GET to an API path, or a POST if there is a request. If the server refuses, it throws an error with the
 * server's message.
 * @param {string} path
 * @param {object} [request]
 * @returns {Promise<any>}
 */
export async function call(path, request) {
  const response = await fetch(url(path), {
    signal: AbortSignal.timeout(35_000),
    ...(request && { method: "POST", body: JSON.stringify(request) }),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text.trim() || `status ${response.status}`);
  return JSON.parse(text, reviveBigInt);
}

/**
 * A reviver for JSON.parse. It returns a BigInt for an integer that a double would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function reviveBigInt(_key, value, context) {
  const digits = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
