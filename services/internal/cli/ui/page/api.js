// @ts-check
// What the server sends, and how to ask for it.

/**
 * @typedef {number | bigint} Whole
 * @typedef {{count: Whole, per_second: number}} Amount
 * @typedef {Amount & {topic?: string, table?: string, route?: string, sink?: string, destination?: string, reason?: string}} Counter
 * @typedef {{reason: string, detail: string, mend: string}} Halt
 * @typedef {{topic: string, partition: number, owner: string, open: boolean, drained: boolean, halt: Halt | null,
 *   offset: Whole | null, lag_records: Whole | null, lag_seconds: number | null, rebuild_until: Whole | null}} Partition
 * @typedef {{at: number, records: Whole, seconds: number}} Point
 * @typedef {{time: string, pipeline: string, state: string, paused_since: string | null, partitions: Partition[],
 *   lag_records: Whole, lag_seconds: number, history: Point[], routes: string[], has_dead_letters: boolean,
 *   sources: Counter[], outputs: Counter[], unrouted: Counter[], dead_letters: Counter[], controls: Counter[],
 *   replicas: {service: string, address: string, error: string}[],
 *   problems: {service: string, address: string, detail: string}[]}} State
 * @typedef {{partition: number, offset: string}} Position
 * @typedef {{sink: string, topic: string, index?: string, key?: string, value?: string,
 *   headers: Record<string, string>, ttl?: string, keep_columns: string[]}} Output
 */

/**
 * The address of an API path. It leaves out a login in the page's own address, which fetch would refuse.
 * @param {string} path
 */
export function url(path) {
  return new URL(`api/${path}`, location.origin + location.pathname);
}

/**
 * Gets a path, or posts a request to it. A refusal is thrown, in the server's words.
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
  return JSON.parse(text, exact);
}

/**
 * Keeps every digit of an integer that a double would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function exact(_key, value, context) {
  const digits = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
