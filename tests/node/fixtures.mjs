// Writes tests/data/reference: the reference's bytes, and the message that it reads from them.
// To regenerate: npm install --no-package-lock && node fixtures.mjs
import { mkdirSync, writeFileSync } from 'node:fs';
import { createUIMessageStreamResponse } from 'ai';
import { agent } from './agent.mjs';
import { consume } from './oracle.mjs';

const folder = process.argv[2] ?? new URL('../data/reference', import.meta.url).pathname;
const user = text => [{ id: 'u', role: 'user', parts: [{ type: 'text', text }] }];
const providerMetadata = { acme: { key: 1 } };
const source = { type: 'source', sourceType: 'url', id: 's', url: 'https://example.com/' };
const output = { type: 'text', value: 'started' };
const running = { type: 'tool-result', toolCallId: 'd', toolName: 'job', output };

const everyChunk = [
  { type: 'start', messageId: 'm', messageMetadata: { usage: { input: 1 } } },
  { type: 'start-step' },
  { type: 'text-start', id: 'lost' },
  { type: 'reset-step' },
  { type: 'reasoning-start', id: 'r' },
  { type: 'reasoning-delta', id: 'r', delta: 'Hm' },
  { type: 'reasoning-end', id: 'r', providerMetadata },
  { type: 'reasoning-file', url: 'data:text/plain,a', mediaType: 'text/plain' },
  { type: 'text-start', id: 't' },
  { type: 'text-delta', id: 't', delta: 'Hi \ud83d' },
  { type: 'text-delta', id: 't', delta: '\ude00\u2028é' },
  { type: 'text-end', id: 't', citations: [{ source, startIndex: 0, endIndex: 2 }] },
  { type: 'source-url', sourceId: 's', url: 'https://example.com/', title: 'Page' },
  { type: 'source-document', sourceId: 'p', mediaType: 'application/pdf', title: 'Paper' },
  { type: 'file', url: 'https://example.com/a.png', mediaType: 'image/png', filename: 'a.png' },
  { type: 'custom', kind: 'acme.compaction', providerMetadata },
  { type: 'steering-message', id: 'st', parts: [{ type: 'text', text: 'Shorter' }] },
  { type: 'data-job', id: 'j', data: { done: 1 } },
  { type: 'data-job', id: 'j', data: { done: 2 } },
  { type: 'data-ping', data: null, transient: true },
  { type: 'tool-input-start', toolCallId: 'a', toolName: 'sql', inputEncoding: 'text' },
  { type: 'tool-input-delta', toolCallId: 'a', inputTextDelta: 'SELECT 1' },
  { type: 'tool-input-available', toolCallId: 'a', toolName: 'sql', input: 'SELECT 1' },
  { type: 'tool-output-available', toolCallId: 'a', output: [], preliminary: true },
  { type: 'tool-output-available', toolCallId: 'a', output: null },
  { type: 'tool-input-error', toolCallId: 'b', toolName: 'sql', input: '{', errorText: 'bad' },
  { type: 'tool-input-available', toolCallId: 'c', toolName: 'rm', input: {}, dynamic: true },
  { type: 'tool-approval-request', toolCallId: 'c', approvalId: 'p', signature: 'sig', approvalDescriptor: { risk: 9 } },
  { type: 'tool-approval-response', approvalId: 'p', approved: false, reason: 'No' },
  { type: 'tool-output-denied', toolCallId: 'c' },
  { type: 'tool-input-available', toolCallId: 'd', toolName: 'job', input: {} },
  { type: 'finish-step', runningToolResults: [running] },
  { type: 'start-step' },
  { type: 'tool-output-error', toolCallId: 'd', errorText: 'failed' },
  { type: 'finish-step', lateToolCallIds: ['d'] },
  { type: 'message-metadata', messageMetadata: { usage: { output: 2 } } },
  { type: 'finish', finishReason: 'stop' },
];

async function write(name, response, messages) {
  const body = await response.text();
  const { message } = await consume({ body, messages });
  writeFileSync(`${folder}/${name}.sse`, body);
  writeFileSync(`${folder}/${name}.json`, JSON.stringify(message, null, 1) + '\n');
}

mkdirSync(folder, { recursive: true });
const answer = await agent('ai');
for (const text of ['hello', 'weather', 'locate']) {
  const { result, options } = await answer(user(text));
  await write(text, result.toUIMessageStreamResponse(options), user(text));
}
const opening = everyChunk.slice(0, 3);
for (const [name, chunks] of Object.entries({
  'every-chunk': everyChunk,
  abort: [...opening, { type: 'abort', reason: 'stopped' }],
  error: [...opening, { type: 'error', errorText: 'overloaded' }],
})) {
  const response = createUIMessageStreamResponse({ stream: ReadableStream.from(chunks) });
  await write(name, response, user(name));
}
