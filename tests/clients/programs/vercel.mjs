import assert from "node:assert/strict";
import { openai } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const City = z.object({ name: z.enum(["Oslo", "Bergen"]), coastal: z.boolean() });
const tools = {
  weather: tool({
    description: "Give the weather in a city.",
    inputSchema: z.object({ city: z.enum(["Oslo"]) }),
    execute: async () => "sunny",
  }),
};

async function check(api) {
  const messages = [{ role: "user", content: "Say hello." }];
  const first = await generateText({ model: api("real"), messages });
  assert.ok(first.text);
  messages.push(...first.response.messages, { role: "user", content: "Again." });
  const second = streamText({ model: api("real"), messages });
  assert.ok(await second.text);
  assert.ok((await second.usage).inputTokens > first.usage.totalTokens);

  const output = Output.object({ schema: City });
  City.parse((await generateText({ model: api("real"), prompt: "Describe Oslo.", output })).output);
  const asking = { prompt: "Weather in Oslo?", tools };
  const toolChoice = { type: "tool", toolName: "weather" };
  const forced = await generateText({ model: api("real"), ...asking, toolChoice });
  assert.equal(forced.toolResults[0].output, "sunny");

  for (const start of [generateText, streamText]) {
    for (const store of [true, false]) {
      const options = { stopWhen: stepCountIs(2), providerOptions: { openai: { store } } };
      const run = await start({ model: api("scripted"), ...asking, ...options });
      assert.equal(await run.text, "It is sunny, as I thought.");
    }
  }

  const errors = [];
  const onError = ({ error }) => errors.push(error);
  await streamText({ model: api("unreliable"), prompt: "Say hello.", onError }).consumeStream();
  assert.match(JSON.stringify(errors[0]), /out of tea/);
}

await check(openai.responses);
// On this route it hands no reasoning back, so chatshim restores it.
await check(openai.chat);
