// The socket benchmark's server. Each reply names its chat, and comes a token at a time.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { streamHeaders } from './common.mjs';

const frame = chunk => `data: ${JSON.stringify(chunk)}\n\n`;

const server = createServer(async (request, response) => {
  const { id, tokens, pause } = await json(request);
  response.writeHead(200, streamHeaders);
  response.write(frame({ type: 'start', messageId: 'reply' }) + frame({ type: 'text-start', id: 't' }));
  let sent = 0;
  const step = () => {
    response.write(frame({ type: 'text-delta', id: 't', delta: `${id}.${sent} ` }));
    if (++sent < tokens) return setTimeout(step, pause);
    response.end(frame({ type: 'text-end', id: 't' }) + frame({ type: 'finish' }) + 'data: [DONE]\n\n');
  };
  // Models do not march in step.
  setTimeout(step, Math.random() * pause);
});
server.listen({ port: 0, host: '127.0.0.1', backlog: 8192 }, () => console.log(server.address().port));
process.stdin.on('end', () => process.exit()).resume();
