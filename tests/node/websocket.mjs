// A WebSocket chat server that checks each frame with the reference. GET tells what it has seen.
// `body.mode` picks a fault.
import { createServer } from 'node:http';
import { safeValidateWebSocketChatTransportRequest as validate } from 'ai';
import { WebSocketServer } from 'ws';
import { agent } from './agent.mjs';
import { listen } from './common.mjs';

const answer = await agent('ai');
const runs = new Map();
const seen = { connections: 0, frames: [], invalid: 0 };
const server = createServer((_, response) => response.end(JSON.stringify(seen)));

async function chunksFor(frame) {
  const { result, options } = await answer(frame.messages);
  const chunks = [];
  for await (const chunk of result.toUIMessageStream(options)) chunks.push(chunk);
  if (frame.body.mode === 'large') chunks.push({ type: 'data-blob', data: 'x'.repeat(5e6) });
  return chunks;
}

new WebSocketServer({ server }).on('connection', socket => {
  seen.connections++;
  socket.on('message', async data => {
    const value = JSON.parse(data);
    seen.frames.push(value);
    const send = fields => socket.send(JSON.stringify({ requestId: value.requestId, ...fields }));
    const { success, data: frame, error } = await validate({ value });
    if (!success) return seen.invalid++, send({ type: 'error', errorText: String(error.cause) });
    if (frame.type === 'abort') return;
    if (frame.type === 'send') runs.set(frame.id, await chunksFor(frame));
    if (!runs.has(frame.id)) return send({ type: 'no-active' });
    const mode = frame.type === 'send' && frame.body.mode;
    send({ type: 'start' });
    for (const [sequence, chunk] of runs.get(frame.id).entries()) {
      if (sequence === 4) {
        if (mode === 'hang') return;
        if (mode === 'cut') return socket.close(1011);
        if (mode === 'error') return send({ type: 'error', errorText: 'overloaded' });
        if (mode === 'junk') return socket.send('<html>');
        if (mode === 'gap') continue;
      }
      send({ type: 'chunk', sequence, chunk });
      if (mode === 'twice') send({ type: 'chunk', sequence, chunk });
      await new Promise(setImmediate);
    }
    send({ type: 'end' });
  });
});

listen(server);
