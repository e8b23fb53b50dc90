// A route for the tests of apps, on streamText over a mock model. The user's text picks the reply.
// /release lets held replies go on, /fail fails the next request, and /log has the messages and
// bookings since the last /reset.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import * as ai from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { z } from 'zod';
import { listen } from './common.mjs';

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
const finish = unified => ({ type: 'finish', finishReason: { unified, raw: unified }, usage });
const delta = text => ({ type: 'text-delta', id: 't', delta: text });
let log = { said: [], booked: [] };
let gate = resolvers();
let mustFail = false;

function resolvers() {
  let resolve;
  return { promise: new Promise(r => (resolve = r)), resolve };
}

async function* parts(prompt) {
  const last = prompt.at(-1);
  const said = last.role === 'user' ? last.content.at(-1).text : null;
  if (said === 'book') {
    for (const departs of ['09:40', '17:30']) {
      const toolCallId = `call-${prompt.length}-${departs}`;
      yield { type: 'tool-call', toolCallId, toolName: 'book', input: JSON.stringify({ departs }) };
    }
    return yield finish('tool-calls');
  }
  if (said === 'silent') await gate.promise;
  yield { type: 'text-start', id: 't' };
  if (said === 'hold') {
    yield delta('First half.');
    await gate.promise;
    yield delta(' Second half.');
  } else if (said === 'long') {
    for (let line = 1; line <= 60; line++) yield delta(`Line ${line}.\n\n`);
  } else {
    yield delta(said === null ? 'All settled.' : `Echo: ${said}`);
  }
  yield { type: 'text-end', id: 't' };
  yield finish('stop');
}

const tools = {
  book: ai.tool({
    inputSchema: z.object({ departs: z.string() }),
    execute: ({ departs }) => (log.booked.push(departs), { seat: '12A' }),
  }),
};

async function answer(request, response) {
  const messages = await ai.validateUIMessages({ messages: (await json(request)).messages, tools });
  const said = messages.at(-1).role === 'user' && messages.at(-1).parts.at(-1).text;
  if (said) log.said.push(said);
  const result = ai.streamText({
    model: new MockLanguageModelV4({
      doStream: async ({ prompt }) => ({ stream: ReadableStream.from(parts(prompt)) }),
    }),
    messages: await ai.convertToModelMessages(messages),
    tools,
    toolApproval: { book: { type: 'user-approval', reason: 'It costs €49.' } },
  });
  const stream = ai.createUIMessageStream({
    originalMessages: messages,
    execute({ writer }) {
      const data = said === 'silent' ? ['odd'] : { label: 'Searching', done: 1, total: 4 };
      writer.write({ type: 'data-progress', data, transient: true });
      writer.merge(result.toUIMessageStream());
    },
  });
  ai.pipeUIMessageStreamToResponse({ response, stream });
}

listen(
  createServer(async (request, response) => {
    if (request.url === '/chat') {
      if (!mustFail) return answer(request, response).catch(e => response.writeHead(400).end(`${e}`));
      mustFail = false;
      return response.writeHead(500).end('<b>Out of order</b>');
    }
    if (request.url === '/release') gate.resolve();
    if (request.url === '/fail') mustFail = true;
    if (request.url === '/reset') [log, gate, mustFail] = [{ said: [], booked: [] }, resolvers(), false];
    response.end(JSON.stringify(log));
  }),
);
