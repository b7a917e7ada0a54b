// Runs a tool loop with the AI SDK's default OpenAI provider, without and with streaming.
// Usage: node ai_sdk.cjs URL KEY MODEL OPENAI_PROVIDER_OPTIONS_AS_JSON
const { createOpenAI } = require("@ai-sdk/openai");
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const [url, apiKey, model, providerOptions] = process.argv.slice(2);
const options = {
  model: createOpenAI({ baseURL: `${url}/v1`, apiKey })(model),
  prompt: "Add them.",
  tools: {
    add: tool({
      inputSchema: z.object({ a: z.number(), b: z.number() }),
      execute: async ({ a, b }) => a + b,
    }),
  },
  stopWhen: stepCountIs(5),
  maxRetries: 0,
  providerOptions: { openai: JSON.parse(providerOptions) },
};

async function runLoops() {
  console.log((await generateText(options)).text);
  console.log(await streamText(options).text);
}

runLoops();
