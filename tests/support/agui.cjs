// Runs the agent once for each line of JSON on stdin, and prints what the client made of it.
const { HttpAgent } = require("@ag-ui/client");
const [url, who, threadId] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId, headers: { Authorization: who } });

async function run({ say, resume, leaveAt, headers }) {
  const events = [], complaints = [];
  let hasLeft = false;
  console.warn = console.error = (...words) => hasLeft || complaints.push(words.join(" "));
  agent.headers = { Authorization: who, ...headers };
  if (say) agent.addMessage({ id: require("node:crypto").randomUUID(), role: "user", content: say });
  const onEvent = ({ event }) => {
    events.push(event);
    if (leaveAt && event.delta?.endsWith(leaveAt)) {
      hasLeft = true;
      setTimeout(() => agent.abortRun());
    }
  };
  await agent.runAgent({ resume }, { onEvent }).catch(console.error);
  return { events, complaints, messages: agent.messages, interrupts: agent.pendingInterrupts };
}

(async () => {
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await run(JSON.parse(line))));
  }
})();
