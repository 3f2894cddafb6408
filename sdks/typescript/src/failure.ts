/** Why a model call failed, out of what was thrown or of the error in a provider's reply. */

import { CriticalDivergenceError } from "./errors.js";
import { asObject, asText, isFilled, isObject, type Json, present } from "./json.js";

/** The type of a failure that no error names. */
export const PROVIDER_ERROR = "ProviderError";

const CODE = /^[A-Za-z][\w.-]{0,63}$/;
const FILTERED = /content.?(filter|policy)|ResponsibleAIPolicy/i;
const FILTERED_MESSAGE = /content (management|filtering) policy/;

/** What is known of a failed model call. */
export interface Failure {
  kind: string;
  message: string;
  status?: number | undefined;
  /** The provider's own word for it, such as `rate_limit_exceeded`. */
  code?: string | undefined;
}

/** Undefined if the app or Keelwatch stopped the call. A signal that ran out of time is the provider's failure. */
export function failureOf(error: unknown, signal?: unknown): Failure | undefined {
  try {
    const { aborted, reason } = asObject(signal);
    if (aborted) return asObject(reason).name === "TimeoutError" ? failureOf(reason) : undefined;
    if (!isObject(error)) return { kind: "Error", message: String(error) };
    const kind = error.name && error.name !== "Error" ? asText(error.name) : error.constructor?.name || "Error";
    if (refusalIn(error) || kind === "AbortError" || kind === "APIUserAbortError") return undefined;
    if (!("stack" in error)) return failureInReply(error);
    const told = failureInReply(error.error ?? error.data);
    const status = [error.status, error.statusCode, error.code].map(errorStatus).find(Boolean) ?? told.status;
    return { kind, message: told.message || asText(error.message), status, code: told.code ?? codeOf(error.code) };
  } catch {
    return { kind: "Error", message: "" };
  }
}

/** Of a text, an error object, or the body around one. */
export function failureInReply(value: unknown): Failure {
  const error = isObject(value) && isFilled(value.error) ? value.error : value;
  const fields = isObject(error) ? error : { message: error };
  const code = codeOf(fields.code) ?? codeOf(fields.type ?? fields.status);
  return { kind: PROVIDER_ERROR, message: asText(fields.message), status: errorStatus(fields.code), code };
}

/** The event's `error`. What tells failures apart comes first, since the message may be cut. */
export function failureText({ kind, message, status, code }: Failure): string {
  const about = [status && `HTTP ${status}`, code].filter(Boolean).join(", ");
  return `${kind}${about && ` (${about})`}${message && `: ${message}`}`;
}

export function failureMetadata({ kind, message, status, code }: Failure): Json {
  const isFiltered = FILTERED.test(`${kind} ${code}`) || FILTERED_MESSAGE.test(message);
  return present({ http_status: status, filtered: isFiltered || undefined });
}

/** The `error` and the metadata of a call that ended in this. Neither a refusal nor a cancellation is a failed call. */
export function outcomeOf(error: unknown): { error?: string; metadata: Json } {
  const failure = failureOf(error);
  if (failure) return { error: failureText(failure), metadata: failureMetadata(failure) };
  const refusal = refusalIn(error);
  if (refusal) return { error: `refused: ${refusal.reason}`, metadata: { not_sent: true } };
  return { metadata: { incomplete: true } };
}

/** Keelwatch's own refusal of the call, which a framework may have wrapped in an error of its own. */
export function refusalIn(error: unknown): CriticalDivergenceError | undefined {
  return [error, asObject(error).cause].find((each) => each instanceof CriticalDivergenceError);
}

function errorStatus(value: unknown): number | undefined {
  const isStatus = (typeof value === "number" || typeof value === "string") && /^[45]\d\d$/.test(String(value));
  return isStatus ? Number(value) : undefined;
}

function codeOf(value: unknown): string | undefined {
  return typeof value === "string" && value !== "error" && CODE.test(value) ? value : undefined;
}
