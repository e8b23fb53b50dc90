import { json } from 'node:stream/consumers';

globalThis.AI_SDK_LOG_WARNINGS = false;

export const readInput = () => json(process.stdin);

export const streamHeaders = {
  'content-type': 'text/event-stream',
  'x-vercel-ai-ui-message-stream': 'v1',
};

export function listen(server) {
  server.listen(0, '127.0.0.1', () => console.log(server.address().port));
  process.stdin.on('end', () => process.exit()).resume();
}
