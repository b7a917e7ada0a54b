// A streamed tool loop on each official JavaScript SDK. Usage: node sdks.cjs ADDRESS KEY
const { Anthropic } = require("@anthropic-ai/sdk");
const { betaTool } = require("@anthropic-ai/sdk/helpers/beta/json-schema");
const { OpenAI } = require("openai");

const [address, apiKey] = process.argv.slice(2);
const openai = new OpenAI({ baseURL: `${address}/v1`, apiKey, maxRetries: 0 });
const anthropic = new Anthropic({ baseURL: address, apiKey, maxRetries: 0 });
const parameters = { type: "object", properties: { a: { type: "number" }, b: { type: "number" } } };
const description = "Add two numbers.";
const add = ({ a, b }) => String(a + b);
const createMessages = () => [{ role: "user", content: "Add them." }];

function runChatLoop(model) {
  const tool = { name: "add", description, parameters, parse: JSON.parse, function: add };
  const tools = [{ type: "function", function: tool }];
  const request = { model, stream: true, messages: createMessages(), tools };
  return openai.chat.completions.runTools(request).finalContent();
}

async function runMessagesLoop(model) {
  const tools = [betaTool({ name: "add", description, inputSchema: parameters, run: add })];
  const request = { model, stream: true, max_tokens: 100, messages: createMessages(), tools };
  return (await anthropic.beta.messages.toolRunner(request).runUntilDone()).content[0].text;
}

async function runResponsesLoop(model) {
  const tools = [{ type: "function", name: "add", description, parameters }];
  for (const input = createMessages(); ; ) {
    const { output } = await openai.responses.stream({ model, input, tools }).finalResponse();
    const calls = output.filter((item) => item.type === "function_call");
    if (!calls.length) return output.at(-1).content[0].text;
    input.push(...output);
    for (const { call_id, arguments: argumentsJson } of calls) {
      input.push({ type: "function_call_output", call_id, output: add(JSON.parse(argumentsJson)) });
    }
  }
}

(async () => {
  for (const loop of [runChatLoop, runMessagesLoop, runResponsesLoop]) {
    for (const model of ["chat", "messages", "responses"]) console.log(await loop(model));
  }
})();
