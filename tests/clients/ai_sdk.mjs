// Prints the answer that a tool loop ends in. Usage: node ai_sdk.mjs BASE_URL API whole|streamed QUESTION
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, api, delivery, prompt] = process.argv.slice(2);
const openai = createOpenAI({ baseURL, apiKey: "any" });
const compatible = createOpenAICompatible({ name: "gateway", baseURL, apiKey: "any" });
const name = "gpt-oss-20b";

const choices = {
  responses: { model: openai.responses(name) },
  "responses-unstored": { model: openai.responses(name), providerOptions: { openai: { store: false } } },
  chat: { model: openai.chat(name) },
  compatible: { model: compatible(name) },
};

const get_weather = tool({
  description: "Tells the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `Snow in ${city}.`,
});

const request = { ...choices[api], prompt, tools: { get_weather }, stopWhen: stepCountIs(5), maxRetries: 0 };
const result = delivery === "streamed" ? streamText(request) : await generateText(request);
process.stdout.write(await result.text);
