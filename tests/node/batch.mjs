// A real `ai` route under strain. The number in a prompt says how it is treated, by its rest of 20:
// 1, 2, 3: a 429 at first. 4: always a 429. 5: the model crashes. 6: a 500 in the first round.
// In the first round, prompts from the number in the arguments on get no answer.
// GET /next begins the next round. Any GET says how often the model has run for each prompt.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { convertToModelMessages, streamText } from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { listen } from './common.mjs';

const heldFrom = Number(process.argv[2] ?? Infinity);
const usage = { inputTokens: { total: 1 }, outputTokens: { total: 2 } };
const seen = new Set();
const runs = {};
let round = 1;

function model(n) {
  const doStream = async () => {
    runs[n] = (runs[n] ?? 0) + 1;
    const end = [
      { type: 'text-delta', id: 't', delta: String(n) },
      { type: 'text-end', id: 't' },
      { type: 'finish', finishReason: { unified: 'stop', raw: 'stop' }, usage },
    ];
    const parts = [
      { type: 'text-start', id: 't' },
      { type: 'text-delta', id: 't', delta: 'Answer ' },
      ...(n % 20 === 5 ? [{ type: 'error', error: new Error(`crash in run ${n}`) }] : end),
    ];
    return { stream: ReadableStream.from(parts) };
  };
  return new MockLanguageModelV4({ doStream });
}

listen(
  createServer(async (request, response) => {
    if (request.method === 'GET') {
      if (request.url === '/next') round += 1;
      return response.end(JSON.stringify(runs));
    }
    const { messages } = await json(request).catch(() => ({}));
    if (!messages) return; // The client was killed.
    const n = Number(messages.at(-1).parts[0].text.match(/\d+/));
    const [kind, isNew] = [n % 20, !seen.has(n)];
    if (round === 1 && n >= heldFrom) return;
    seen.add(n);
    if (kind === 4 || (isNew && [1, 2, 3].includes(kind))) {
      return response.writeHead(429, { 'retry-after': '0' }).end('Slow down');
    }
    if (kind === 6 && round === 1) return response.writeHead(500).end('Out of order');
    streamText({
      model: model(n),
      messages: await convertToModelMessages(messages),
      onError: () => {},
    }).pipeUIMessageStreamToResponse(response, {
      onError: error => error.message,
      messageMetadata: ({ part }) =>
        part.type === 'finish' ? { tokens: part.totalUsage.outputTokens } : undefined,
    });
  }),
);
