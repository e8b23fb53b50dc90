// Workflow's own client, against each of the given routes. It reports the reply that each gives.
import { Chat } from '@ai-sdk/react';
import { WorkflowChatTransport } from '@ai-sdk/workflow/client';
import { readInput } from './common.mjs';

console.error = () => {}; // It logs each response that brings nothing.

const results = [];
for (const api of await readInput()) {
  const chat = new Chat({ transport: new WorkflowChatTransport({ api }) });
  await chat.sendMessage({ text: 'Hi' });
  results.push({ parts: chat.messages.at(-1).parts, failed: chat.error !== undefined });
}
console.log(JSON.stringify(results));
