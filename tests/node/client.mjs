// The client behind useChat, against a real route. Each step is a text to send, or "approve",
// "regenerate" or "resume". It reports the transcript and the error after each.
import { Chat } from '@ai-sdk/react';
import { DefaultChatTransport } from 'ai';
import { readInput } from './common.mjs';

const { api, id, messages, body, steps } = await readInput();
const chat = new Chat({ id, messages, transport: new DefaultChatTransport({ api, body }) });

async function approve() {
  const call = chat.messages.at(-1).parts.find(part => part.state === 'approval-requested');
  await chat.addToolApprovalResponse({ id: call.approval.id, approved: true });
  await chat.sendMessage();
}

const actions = { approve, regenerate: () => chat.regenerate(), resume: () => chat.resumeStream() };
const results = [];
for (const step of steps) {
  await (actions[step]?.() ?? chat.sendMessage({ text: step }));
  results.push(structuredClone({ messages: chat.messages, error: chat.error?.message ?? null }));
}
console.log(JSON.stringify(results));
