// The agent of conversation.json, written with Vercel's AI SDK. programs.py runs it.
const { generateText, jsonSchema, stepCountIs } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");
const { NodeTracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace-node");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");

const { url, system, asked, specs, calls } = JSON.parse(process.argv[2]);
const exporter = new OTLPTraceExporter({ url: `${url}/v1/traces` });
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();

async function execute(_, { toolCallId }) {
  const call = calls.find((one) => one.id === toolCallId);
  if (call.error) throw call.error;
  return call.result;
}

async function main() {
  const model = createOpenAI({ baseURL: url, apiKey: "none" }).chat("gpt-4o");
  const tools = Object.fromEntries(specs.map((one) => [one.name, { inputSchema: jsonSchema(one.parameters), execute }]));
  const messages = [];
  for (const content of asked) {
    messages.push({ role: "user", content });
    const options = { stopWhen: stepCountIs(9), experimental_telemetry: { isEnabled: true } };
    messages.push(...(await generateText({ model, system, messages, tools, ...options })).response.messages);
  }
  await provider.shutdown();
}

main();
