// Calls to chatshim. Every address is relative, so the page works under any path prefix.

import { byId } from "./dom.js";
import * as json from "./json.js";

const STATUS_TIMEOUT_MS = 10_000;
const LISTED_REQUESTS = 200;

class ApiError extends Error {
  constructor(error, status) {
    super(error.message + (error.failed_generation ? `\n\n${error.failed_generation}` : ""));
    this.status = status;
  }
}

export const apiKey = () => byId("key").value.trim();

export const generationUrl = (dialect) => new URL(`../v1/${dialect.path}`, document.baseURI);

/** Makes a GET request, or a POST if there is a body. The body is text, and goes out as it is. */
async function call(url, body, signal) {
  if (/[^ -~]/.test(apiKey())) throw new ApiError({ message: "An API key holds only ASCII characters." }, 401);
  const headers = apiKey() ? { Authorization: `Bearer ${apiKey()}` } : {};
  const posted = body && { method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body };
  const response = await fetch(url, { headers, signal, ...posted }).catch((error) => {
    throw signal.aborted ? error : new Error("chatshim cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const error = answer?.error?.message ? answer.error : { message: `The answer was HTTP ${response.status}.` };
  if (response.status === 401) error.message += " Enter it in the field at the top.";
  throw new ApiError(error, response.status);
}

export async function status() {
  const response = await call("status", undefined, AbortSignal.timeout(STATUS_TIMEOUT_MS));
  return (await response.json()).models;
}

/** Returns a request's plan. Its upstream body stays text, so that the numbers in it are shown as they are sent. */
export async function explain(body, signal) {
  const text = await (await call("explain?spell=true", body, signal)).text();
  const plan = JSON.parse(text);
  plan.upstream.body = json.get(text, ["upstream", "body"]);
  return plan;
}

export async function recordings(signal) {
  return (await (await call(`requests?limit=${LISTED_REQUESTS}`, undefined, signal)).json()).data;
}

/** Returns a recorded request. Its `body` is the text that the client sent. */
export async function recording({ id, started }, signal) {
  const text = await (await call(`requests/${id}?started=${started}`, undefined, signal)).text();
  const details = JSON.parse(text);
  return { ...details, body: typeof details.request === "string" ? details.request : json.get(text, ["request"]) };
}

/** Sends a request for a streamed reply, and yields the reply's events as they arrive. */
export async function* generate(body, dialect, signal) {
  const streamed = dialect.streaming.reduce((text, path) => json.set(text, path, "true"), body);
  const response = await call(generationUrl(dialect), streamed, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ApiError(event.error);
      yield event;
    }
  }
}
