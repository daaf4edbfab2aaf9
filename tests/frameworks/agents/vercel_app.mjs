import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const ROUTER = "Decide which desk takes the customer's message. Reply with one word: orders or other.";
// Reviewed by support.
const SYSTEM = "You work at the orders desk. Use the tools, then answer in one sentence.";

const desk = (description, state) =>
  tool({
    description,
    inputSchema: z.object({ order: z.number() }),
    execute: ({ order }) => `Order ${order} is ${state}.`,
  });
const tools = { "track": desk("Where an order is.", "on its way"), "refund": desk("Refund an order.", "refunded") };

const prompt = process.argv[2];
await generateText({ model: openai("small"), system: ROUTER, prompt });
const model = anthropic("claude-haiku-4-5");
console.log((await generateText({ model, system: SYSTEM, prompt, tools, stopWhen: stepCountIs(5) })).text);
