// Feeds response bodies to the client behind useChat, and reports what it makes of each.
import { Chat } from '@ai-sdk/react';
import { DefaultChatTransport } from 'ai';
import { readInput, streamHeaders } from './common.mjs';

export async function consume({ body, messages }) {
  const fetch = async () => new Response(body, { headers: streamHeaders });
  let message;
  const chat = new Chat({
    messages,
    transport: new DefaultChatTransport({ fetch }),
    generateId: () => 'generated',
    onFinish: finish => (message = finish.message),
  });
  await chat.sendMessage();
  // A server's own error chunk is thrown as a plain Error.
  return { message, rejected: chat.error !== undefined && chat.error.constructor !== Error };
}

if (process.argv[1].endsWith('oracle.mjs')) {
  const results = [];
  for (const given of await readInput()) results.push(await consume(given));
  console.log(JSON.stringify(results));
}
