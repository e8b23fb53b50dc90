// Feeds response bodies to the client of AI SDK 4, and reports what it makes of each.
import { createRequire } from 'node:module';
import { readInput } from './common.mjs';

// `useChat` takes this function from a dependency of the `ai` package.
const { callChatApi } = createRequire(import.meta.resolve('ai4'))('@ai-sdk/ui-utils');

async function consume(body) {
  const result = { data: [] };
  await callChatApi({
    fetch: async () => new Response(body),
    generateId: () => 'local',
    onUpdate: ({ data }) => (result.data = data),
    onFinish: (message, finish) => Object.assign(result, { message, finish }),
  }).catch(error => (result.error = error.message));
  return result;
}

const results = [];
for (const body of await readInput()) results.push(await consume(body));
console.log(JSON.stringify(results));
