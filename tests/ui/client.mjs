// Drives a real client package through a list of actions, and prints its state after each one.
const { client, url, actions } = JSON.parse(process.argv[2]);
const loadSession = async () => (await fetch(url)).json();

async function createAiSdkClient() {
  const ai = await import(client === "ai-6" ? "ai" : client);
  let onFinish, drafts = "";
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (value) => structuredClone(value),
  };
  const chat = new (class extends ai.AbstractChat {})({
    state,
    transport: new ai.DefaultChatTransport({ api: url }),
    sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: () => onFinish?.(),
    onData: ({ data }) => (drafts += data.delta ?? ""),
  });
  const listParts = () => chat.messages.filter((m) => m.role === "assistant").flatMap((m) => m.parts);
  const listPending = () => listParts().filter((part) => part.state === "approval-requested");
  const listTexts = (type) => listParts().filter((p) => p.type === type).map((p) => p.text);
  return {
    send: (text) => chat.sendMessage({ text }),
    retry: () => chat.regenerate(),
    reload: async () => (chat.messages = await ai.validateUIMessages({ messages: await loadSession() })),
    async decide(response) {
      const finished = new Promise((resolve) => (onFinish = resolve));
      for (const part of listPending()) {
        await chat.addToolApprovalResponse({ id: part.approval.id, ...response });
      }
      await finished;
      await new Promise((resolve) => setTimeout(resolve));
    },
    getState: () => ({
      texts: listTexts("text"),
      reasoning: listTexts("reasoning"),
      calls: listParts().filter(ai.isToolUIPart).map(ai.getToolName),
      results: listParts().flatMap((part) => part.output ?? part.errorText ?? []),
      pending: listPending().map((part) => part.approval.descriptor),
      summary: chat.lastMessage.metadata,
      error: chat.error?.message,
      drafts,
    }),
  };
}

async function createAgUiClient() {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url });
  let summary, error;
  const runAgent = (parameters) =>
    agent.runAgent(parameters, {
      onRunFinishedEvent: ({ event }) => void (summary = event.metadata),
      onRunErrorEvent: ({ event }) => void (error = event.message),
    });
  const listContents = (role) =>
    agent.messages.filter((m) => m.role === role && m.content).map((m) => m.content);
  return {
    send(content) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
      return runAgent({ resume });
    },
    retry: () => runAgent({}),
    async reload() {
      const { messages, pendingInterrupts } = await loadSession();
      agent.setMessages(messages);
      agent.pendingInterrupts = pendingInterrupts;
    },
    decide: (payload) =>
      runAgent({
        resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload })),
      }),
    getState: () => ({
      texts: listContents("assistant"),
      reasoning: listContents("reasoning"),
      calls: agent.messages.flatMap((m) => m.toolCalls ?? []).map((call) => call.function.name),
      results: agent.messages.filter((m) => m.role === "tool" && m.metadata?.status !== "denied").map((m) => m.content),
      pending: agent.pendingInterrupts.map((interrupt) => interrupt.metadata),
      summary,
      error,
    }),
  };
}

const driver = await (client === "ag-ui" ? createAgUiClient() : createAiSdkClient());
const states = [];
for (const [name, argument] of actions) {
  await driver[name](argument);
  states.push(structuredClone(driver.getState()));
}
console.log(JSON.stringify(states));
