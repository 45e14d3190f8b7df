// Calls to the hub. Addresses are relative, so the console works under any path prefix.

/** Fires `change` after a request that changed something, and `logout` when a login has ended. */
export const hubEvents = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the hub did not answer.
   * @param {string} message
   * @param {string} [key] The key of a definition that is at fault.
   * @param {number} [code] The number of the MySQL error that comes closest.
   */
  constructor(status, message, key, code) {
    super(message);
    this.status = status;
    this.key = key;
    this.code = code;
  }
}

/** @param {unknown} error */
export const asApiError = (error) =>
  error instanceof ApiError ? error : new ApiError(400, `${error}`);

/**
 * The address of a route, with each part escaped.
 * @param {string[]} parts
 */
export const route = (...parts) => `api/v1/${parts.map(encodeURIComponent).join("/")}`;

/**
 * Adds the parameters that have a value.
 * @param {string} address
 * @param {Record<string, string | number | null | undefined>} parameters
 */
export function withQuery(address, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, `${value}`])).toString();
  return query ? `${address}?${query}` : address;
}

/** @typedef {{ body?: unknown, headers?: Record<string, string>, signal?: AbortSignal }} Options */

/**
 * @param {string} method
 * @param {string} address
 * @param {Options} [options]
 * @returns {Promise<{ status: number, text: string, etag: string }>}
 */
export async function request(method, address, { body, headers, signal } = {}) {
  const response = await fetch(address, {
    method,
    signal,
    body: JSON.stringify(body),
    headers: { "X-Binrelay": "1", "Content-Type": "application/json", ...headers },
  }).catch(unanswered);
  const text = await response.text().catch(unanswered);
  const { status } = response;
  if (response.ok) return { status, text, etag: response.headers.get("ETag") ?? "" };
  if (status === 401 && address !== route("session")) {
    hubEvents.dispatchEvent(new Event("logout"));
  }
  throw refusal(status, text);
}

/** @returns {never} */
function unanswered() {
  throw new ApiError(0, "The hub did not answer.");
}

/**
 * @param {number} status
 * @param {string} text
 */
function refusal(status, text) {
  try {
    const { error, key, code } = JSON.parse(text);
    if (typeof error === "string")
      return new ApiError(status, error, key ?? undefined, code ?? undefined);
  } catch {
    // Not from the API: from a proxy, say.
  }
  if (status >= 502) return new ApiError(0, `The hub did not answer (HTTP ${status}).`);
  return new ApiError(status, `HTTP ${status}: ${text.slice(0, 300)}`);
}

/**
 * A request that changes nothing, whatever its method.
 * @template T
 * @param {string} method
 * @param {string} address
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function ask(method, address, options) {
  const { text } = await request(method, address, options);
  return JSON.parse(text || "null");
}

/**
 * A request after which all that is on the screen is read again.
 * @type {typeof request}
 */
export async function requestChange(method, address, options) {
  const answer = await request(method, address, options);
  hubEvents.dispatchEvent(new Event("change"));
  return answer;
}

/**
 * The same, for the JSON of its answer.
 * @template T
 * @param {string} method
 * @param {string} address
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function change(method, address, options) {
  const { text } = await requestChange(method, address, options);
  return JSON.parse(text || "null");
}
