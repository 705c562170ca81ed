// chatshim's routes. Every address is relative, so the page works under any path prefix.

import { byId } from "./dom.js";

class Refusal extends Error {
  constructor(error, status) {
    super(error.message + (error.failed_generation ? `\n\n${error.failed_generation}` : ""));
    this.status = status;
  }
}

const key = () => byId("key").value.trim();
const routeOf = (body) => ("messages" in body ? "chat/completions" : "input" in body ? "responses" : "completions");
const generationUrl = (body) => new URL(`../v1/${routeOf(body)}`, document.baseURI);

async function call(url, body, signal) {
  if (/[^ -~]/.test(key())) throw new Refusal({ message: "An API key holds only ASCII characters." }, 401);
  const headers = key() ? { Authorization: `Bearer ${key()}` } : {};
  const posted = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(url, { headers, signal, ...posted }).catch((error) => {
    throw signal?.aborted ? error : new Error("chatshim cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const error = answer?.error?.message ? answer.error : { message: `The answer was HTTP ${response.status}.` };
  if (response.status === 401) error.message += " Enter it in the field at the top.";
  throw new Refusal(error, response.status);
}

export const status = async () => (await (await call("status")).json()).models;

export const explain = async (body, signal) => (await call("explain?spell=true", body, signal)).json();

/** The chunks of a reply, as they arrive. */
export async function* generate(body, signal) {
  if (routeOf(body) === "responses") throw new Error("The page sends chats and raw prompts. Copy this as curl.");
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  const response = await call(generationUrl(body), streamed, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(chunk.error);
      yield chunk;
    }
  }
  throw new Error("The reply broke off.");
}

/** The key is left as a variable, so that the command is safe to share. */
export function asCurl(body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(generationUrl(body).href)}`,
    "-H 'Content-Type: application/json'",
    ...(key() ? ['-H "Authorization: Bearer $CHATSHIM_KEY"'] : []),
    `-d ${quoted(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}
