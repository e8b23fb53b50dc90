// The route for the web recipes and the bot. The user's last message names what the model does.
// A test posts `{id, release, refuse}` to /control, and gets what has happened in that chat.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import * as ai from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { z } from 'zod';
import { listen } from './common.mjs';

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
const finish = unified => ({ type: 'finish', finishReason: { unified, raw: unified }, usage });
const call = (toolName, input) => ({ type: 'tool-call', toolCallId: crypto.randomUUID(), toolName, input: JSON.stringify(input) });
const book = departs => call('book_train', { departs });
const lines = from => Array.from({ length: 40 }, (_, n) => `Line ${from + n}.\n\n`).join('');
const WIDE = `\`\`\`\n${'wide '.repeat(60)}\n\`\`\`\n\n${'x'.repeat(200)}\n\n${'| Column '.repeat(14)}|\n${'|-'.repeat(14)}|\n\n`;
const ODD_PROGRESS = ['text', null, [1], { done: 1, total: 0 }, { done: 9, total: 3 }, { done: 'a' }];

// A piece that is a function is something to wait for.
async function* say(pieces, kind = 'text') {
  yield { type: `${kind}-start`, id: kind };
  for (const delta of pieces) {
    if (typeof delta === 'function') await delta();
    else yield { type: `${kind}-delta`, id: kind, delta };
  }
  yield { type: `${kind}-end`, id: kind };
}

async function* model(chat, prompt, writer, host) {
  const asked = prompt.findLastIndex(message => message.role === 'user');
  const text = prompt[asked].content.at(-1).text;
  const results = prompt.slice(asked).flatMap(m => m.content).filter(p => p.type === 'tool-result').length;
  const isFirst = chat.requests.filter(each => each === text).length === 1;
  const hold = () => new Promise(resolve => chat.held.push(resolve));
  const markup = `![x](http://${host}/leak?secret) <img src="http://${host}/leak?html">`;
  const calls = {
    'Book both': [[call('search_trains', { to: 'Bergen' })], [book('09:40'), book('17:30')]],
    'Book in turn': [[book('09:40')], [book('17:30')]],
    'Book one': [[book('09:40')]],
    'Book slowly': [[book('09:40')]],
    'Book markup': [[book(markup)]],
  }[text];
  if (calls?.[results]) return yield* [...calls[results], finish('tool-calls')];
  if (text === 'Book slowly' && chat.requests.length === 2) await hold();
  if (calls) yield* say([`Seats booked: ${chat.booked.length}.`]);
  else if (text === 'Slow') yield* say(['First half. ', hold, 'Second half.']);
  else if (text === 'Think') yield* say(['Hmm.', hold], 'reasoning');
  else if (text === 'Silent') await hold();
  else if (text === 'Long') yield* say([WIDE, lines(1), hold, lines(41), hold, lines(81)]);
  else if (text === 'Break' && isFirst) {
    yield* say(['Half of']);
    return yield { type: 'error', error: `overloaded ${markup}` };
  } else if (text === 'Progress') {
    for (const data of [...ODD_PROGRESS, { percent: 50, label: `Searching ${markup}` }]) {
      writer.write({ type: 'data-progress', data, transient: true });
      await hold();
    }
    yield* say(['Found it.']);
  } else if (text === 'Markup') {
    const html = '<form><input type="password"></form>\n\n<style>body { display: none }</style>';
    yield* say([`${markup}\n\n${html}\n\nUse **a** List<String> for $5 or $6.`]);
  } else yield* say([`Reply ${chat.requests.length}.`]);
  yield finish('stop');
}

const chats = new Map();
const leaks = [];

listen(
  createServer(async (request, response) => {
    if (request.method === 'GET') return leaks.push(request.url), response.end();
    const { id, messages, release, refuse } = await json(request);
    if (!chats.has(id)) chats.set(id, { requests: [], booked: [], held: [], aborted: 0 });
    const chat = chats.get(id);
    if (request.url === '/control') {
      if (release) chat.held.pop()();
      chat.refuse = refuse ?? chat.refuse;
      return response.end(JSON.stringify({ ...chat, held: chat.held.length, leaks }));
    }
    if (chat.refuse) return response.writeHead(503).end('The route is down');
    chat.requests.push(messages.findLast(message => message.role === 'user').parts.at(-1).text);
    response.on('close', () => {
      if (!response.writableEnded) (chat.aborted += 1), (chat.held = []);
    });
    const tools = {
      search_trains: ai.tool({ inputSchema: z.looseObject({}), execute: () => ['09:40', '17:30'] }),
      book_train: ai.tool({
        inputSchema: z.looseObject({}),
        execute: ({ departs }) => (chat.booked.push(departs), 'seat 12A'),
      }),
    };
    const execute = async ({ writer }) => {
      const doStream = async ({ prompt }) => ({
        stream: ReadableStream.from(model(chat, prompt, writer, request.headers.host)),
      });
      const result = ai.streamText({
        model: new MockLanguageModelV4({ doStream }),
        messages: await ai.convertToModelMessages(messages),
        tools,
        toolApproval: { book_train: { type: 'user-approval', reason: 'It charges your card.' } },
        stopWhen: ai.stepCountIs(5),
        onError: () => {},
      });
      writer.merge(result.toUIMessageStream({ onError: String }));
    };
    const stream = ai.createUIMessageStream({ execute, originalMessages: messages, onError: String });
    ai.pipeUIMessageStreamToResponse({ response, stream });
  }),
);
